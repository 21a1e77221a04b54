"""The acting half of an agent: the running episodes of a group of environments."""

from typing import TYPE_CHECKING, Any

import numpy as np

from graphrl import tree
from graphrl.components.memories.frames import Slots
from graphrl.components.memories.rollouts import Rollouts
from graphrl.components.memories.transitions import NO_STEP
from graphrl.errors import DataError
from graphrl.graph import Mode
from graphrl.spaces.codec import ALL_ROWS, Observed, Rows, Step, replace_rows, take_rows
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent


class Actor:
    """Preprocesses, chooses actions and, if it collects, stores steps.

    An actor that evaluates changes nothing outside itself. The arrays that hold its episodes are
    replaced and never changed, so a shallow copy can look ahead.

    It starts from the first observations of new episodes, or from what `get_state` gave.
    """

    def __init__(self, agent: "Agent", mode: Mode, first: Observed | dict[str, Any]) -> None:
        self.agent, self.codec, self.collects = agent, agent.codec, mode == "collect"
        self.count = len(
            tree.leaves(first)[0] if isinstance(first, Observed) else first["previous"]
        )
        self._act = agent.functions.acting(f"{mode}/act", self.count)
        self._preprocess = agent.functions.preprocess[mode]
        self._preprocess_reward = agent.functions.reward
        self._ring, self._host = agent.learner.ring, agent.executor.host
        self._records_states = isinstance(self._ring, Rollouts) and bool(self._ring.states)
        self._random_steps, self._exploration = agent.algorithm.exploring()
        self._all_legal = self.codec.legal(None, self.count)
        self.preprocessor_state: Tree = {}
        self.network_state: Tree = {}
        self._next_network_state: Tree = {}
        self.previous = np.full(self.count, NO_STEP)
        if isinstance(first, Observed):
            self.seen = self._process(ALL_ROWS, checked(first), {})
            """The latest observations, as they are stored."""
        else:
            self.seen, self.previous[:] = Observed(*first["seen"]), first["previous"]
            self.preprocessor_state = first["preprocessor_state"]
            self.network_state = self._next_network_state = first["network_state"]

    def get_state(self) -> dict[str, Any]:
        """The running episodes, between steps."""
        return {
            "seen": self.seen,
            "previous": self.previous.copy(),
            "preprocessor_state": self.preprocessor_state,
            "network_state": self.network_state,
        }

    def act(self) -> np.ndarray:
        """Encoded actions for the latest observations."""
        observation, mask = self.seen
        actions, self._next_network_state = self._act(self.network_state, observation, mask)
        if not self.collects:
            return actions
        agent, legal = self.agent, self._all_legal if mask is None else mask
        steps = self._host.steps
        if steps < self._random_steps and not agent.learner.updates:
            return self.codec.branches.random(legal, agent.rng)
        if self._exploration is None:
            return actions
        explore = self._exploration.explore
        if not self.codec.one_branch_per_agent:
            return explore(actions, legal, steps, agent.rng)
        alone = legal.reshape(actions.size, 1, -1)  # Each agent explores by itself.
        return explore(actions.reshape(-1, 1), alone, steps, agent.rng).reshape(actions.shape)

    def follow(self, actions: np.ndarray, step: Step) -> None:
        """Take in what the actions led to."""
        rows, following, terminated = step.rows, step.following, step.terminated
        if following.mask is not None:
            following, terminated = self._settle_dead_ends(step)
        if len(terminated):
            before, state = self.seen, self.network_state
            after = self.advance(rows, following)
            if self.collects:
                slots = self._store(rows, before, actions, step.reward, terminated, after)
                if self._records_states:
                    self._ring.record_states(slots, take_rows(state, rows))
        if step.restarted is not None and step.first is not None:
            self.restart(step.restarted, step.first)

    def advance(self, rows: Rows, seen: Observed) -> Observed:
        """Move some episodes on to new observations, and return those as they are stored."""
        self.network_state = self._next_network_state
        if self._preprocess is not None:
            seen = self._process(
                rows, seen, take_rows(self.preprocessor_state, self._state_rows(rows))
            )
        self.seen = seen if rows is ALL_ROWS else self.codec.replace_rows(self.seen, rows, seen)
        return seen

    def restart(self, rows: np.ndarray, first: Observed) -> None:
        """Begin new episodes in some rows."""
        self.previous[rows] = NO_STEP

        def cleared(state: np.ndarray) -> np.ndarray:
            state = state.copy()
            state.reshape(self.count, -1)[rows] = 0
            return state

        self.network_state = self._next_network_state = tree.map_leaves(
            cleared, self._next_network_state
        )
        self.seen = self.codec.replace_rows(
            self.seen, rows, self._process(rows, checked(first), {})
        )

    def _state_rows(self, rows: Rows) -> Rows:
        """The rows of preprocessor states for some environments. A team has one for each agent."""
        if isinstance(rows, slice) or not self.codec.one_branch_per_agent:
            return rows
        agents = self.codec.branches.shape[0]
        return (rows[:, None] * agents + np.arange(agents)).ravel()

    def _process(self, rows: Rows, seen: Observed, state: Tree) -> Observed:
        if self._preprocess is None:
            return seen
        observation, state = self._preprocess(state, seen.observation)
        self.preprocessor_state = replace_rows(
            self.preprocessor_state, self._state_rows(rows), state
        )
        return Observed(observation, seen.mask)

    def _settle_dead_ends(self, step: Step) -> tuple[Observed, np.ndarray]:
        """An episode's last state may have no legal action; then nothing follows it."""
        observation, mask = step.following
        assert mask is not None
        stuck = _stuck(mask)
        if not np.count_nonzero(stuck):
            return step.following, step.terminated
        if not set(np.flatnonzero(stuck)) <= set(step.ended):
            raise DataError(_NO_LEGAL_ACTION)
        mask = np.where(stuck[:, None, None], self.codec.branches.real, mask)
        return Observed(observation, mask), step.terminated | stuck

    def _store(
        self,
        rows: Rows,
        before: Observed,
        actions: Tree,
        reward: Tree,
        terminated: Tree,
        after: Observed,
    ) -> Slots:
        if self._preprocess_reward is not None:
            reward = self._preprocess_reward({}, reward)[0]
        if rows is ALL_ROWS:
            slots = self._ring.add(before, actions, reward, terminated, after, self.previous)
        else:
            before, actions, previous = take_rows((before, actions, self.previous), rows)
            slots = self._ring.add(before, actions, reward, terminated, after, previous)
            self.previous[rows] = previous
        self._host.steps += len(reward)
        return slots


_NO_LEGAL_ACTION = "the action mask leaves no legal action, but the episode has not ended"


def _stuck(mask: np.ndarray) -> np.ndarray:
    return ~mask.any(-1).all(-1)  # type: ignore[return-value]


def checked(seen: Observed) -> Observed:
    """`seen`, if each of its rows has a legal action."""
    if seen.mask is not None and np.count_nonzero(_stuck(seen.mask)):
        raise DataError(_NO_LEGAL_ACTION)
    return seen
