"""The acting half of an agent: the running episodes of a group of environments."""

from typing import Any

import numpy as np

from graphrl import tree
from graphrl.agents.placement import Placement
from graphrl.algorithms.base import Decision, Episodes
from graphrl.errors import DataError
from graphrl.graph import Mode
from graphrl.spaces.codec import ALL_ROWS, Observed, Rows, Step
from graphrl.tree import Tree

_NO_LEGAL_ACTION = "the action mask leaves no legal action, but the episode has not ended"


class Actor:
    """Calls an algorithm's `act` and `observe` for some environments, and holds their episodes.

    An actor that evaluates changes nothing outside itself. Its episodes are replaced and never
    changed, so a shallow copy can look ahead.

    It starts from the first observations of new episodes, or from what `get_state` gave. With
    `samples`, it draws from the policy in an evaluation. Unless it `stores`, it keeps no steps.
    """

    def __init__(
        self,
        placement: Placement,
        mode: Mode,
        first: Observed | dict[str, Any],
        *,
        samples: bool = False,
        stores: bool = True,
    ) -> None:
        self.placement, self.mode, self.collects = placement, mode, mode == "collect" and stores
        self._acting = "evaluate/sample" if samples else f"{mode}/act"
        self._host, self._real = placement.executor.host, placement.algorithm.branches.real
        self._warm_up = placement.algorithm.warm_up if mode == "collect" else None
        observations = first if isinstance(first, Observed) else first["observation"]
        self.count = len(tree.leaves(observations)[0])
        self._bind()
        self.episodes: Episodes = (
            self._start(checked(first), True) if isinstance(first, Observed) else Episodes(**first)
        )
        self.counts_restarts = True
        """Whether running statistics before the memory take in a later episode's first step."""
        self._decision: Decision | None = None

    def _bind(self) -> None:
        placement, mode = self.placement, self.mode
        self._start = placement.executor.function(f"{mode}/start", on_host=True)
        self._act = placement.acting(self._acting, self.count)
        self._observe = placement.observing(mode if self.collects else "evaluate", self.count)
        self._version = placement.version

    def get_state(self) -> dict[str, Any]:
        """The running episodes, between steps."""
        return self.episodes._asdict()

    @property
    def observed(self) -> Observed:
        """The latest observations, as they are stored."""
        return Observed(self.episodes.observation, self.episodes.mask)

    @observed.setter
    def observed(self, observed: Observed) -> None:
        self.episodes = self.episodes._replace(observation=observed.observation, mask=observed.mask)

    def act(self) -> np.ndarray:
        """Encoded actions for the latest observations."""
        if self._warm_up is not None and not self._warm_up.is_active(self._host):
            self._warm_up = None
        self._decision = decision = self._act(self.episodes, self._warm_up is not None)
        return decision.action

    def follow(self, actions: np.ndarray, step: Step) -> None:
        """Take in what the actions led to."""
        rows, following, _, terminated = step[:4]
        reward = self.placement.algorithm.reward_in(step)
        if following.mask is not None:
            following, terminated = self._settle_dead_ends(step)
        if reward.shape[0]:
            self._move_on(rows, actions, reward, terminated, following)
        if step.restarted is not None and step.first is not None:
            self.restart(step.restarted, step.first)

    def restart(self, rows: Rows, first: Observed) -> None:
        """Begin new episodes in some environments."""
        self.episodes = self._with_rows(rows, self._start(checked(first), self.counts_restarts))

    def advance(self, observed: Observed) -> None:
        """Move evaluation episodes on to new observations, whatever led there."""
        nothing = np.zeros(self.count, np.float32)
        self._move_on(ALL_ROWS, nothing, nothing, nothing > 0, observed)

    def _move_on(
        self, rows: Rows, actions: Tree, reward: Tree, terminated: Tree, following: Observed
    ) -> None:
        episodes, decision = self.episodes, self._decision
        if decision is None or decision.action is not actions:
            decision = Decision(actions, (decision or episodes).network_state)
        if self.collects and (
            episodes.mask is not None or following.mask is not None or self.placement.keeps_masks
        ):
            episodes, following = self._as_stored(episodes, following)
        if self._version != self.placement.version:
            self._bind()
        if rows is ALL_ROWS:
            self.episodes = self._observe(episodes, decision, reward, terminated, following)
        else:
            given = tree.map_leaves(lambda x: self._rows_of(x, rows), (episodes, decision))
            self.episodes = self._with_rows(
                rows, self._observe(*given, reward, terminated, following)
            )
        self._decision = None
        if self.collects:
            self._host.steps += len(reward)

    def match_masks(self) -> None:
        """Have the episodes hold masks just if the memory keeps them."""
        self.episodes = self._as_stored(self.episodes, self.observed)[0]

    def _as_stored(self, episodes: Episodes, following: Observed) -> tuple[Episodes, Observed]:
        """With masks if the memory keeps them, which it does once one has ruled an action out."""
        placement, masks = self.placement, (episodes.mask, following.mask)
        if not placement.keeps_masks and any(
            x is not None and (x != self._real).any() for x in masks
        ):
            placement.keep_masks()
        if not placement.keeps_masks:
            return episodes._replace(mask=None), following._replace(mask=None)
        if episodes.mask is None:
            episodes = episodes._replace(mask=self._all_legal(self.count))
        if following.mask is None:
            following = following._replace(mask=self._all_legal(len(tree.leaves(following)[0])))
        return episodes, following

    def _all_legal(self, count: int) -> np.ndarray:
        return self._real[None].repeat(count, 0)

    def _rows_of(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        """The part that belongs to some environments. A team's state has a row for each agent."""
        return values.reshape(self.count, -1)[rows].reshape(-1, *values.shape[1:])

    def _with_rows(self, rows: Rows, new: Episodes) -> Episodes:
        """The episodes, with those of some environments replaced."""
        count, episodes = len(tree.leaves(new.observation)[0]), self.episodes
        if count == self.count:
            return new
        if (episodes.mask is None) != (new.mask is None):
            if new.mask is None:
                new = new._replace(mask=self._all_legal(count))
            else:
                episodes = episodes._replace(mask=self._all_legal(self.count))

        def replaced(old: np.ndarray, part: np.ndarray) -> np.ndarray:
            copy = np.array(old, order="C")
            copy.reshape(self.count, -1)[rows] = part.reshape(count, -1)
            return copy

        return tree.map_leaves(replaced, episodes, new)

    def _settle_dead_ends(self, step: Step) -> tuple[Observed, np.ndarray]:
        """An episode's last state may have no legal action; then nothing follows it."""
        observation, mask = step.following
        assert mask is not None
        stuck = _stuck(mask)
        if not np.count_nonzero(stuck):
            return step.following, step.terminated
        if not set(np.flatnonzero(stuck)) <= set(step.ended):
            raise DataError(_NO_LEGAL_ACTION)
        mask = np.where(stuck[:, None, None], self._real, mask)
        return Observed(observation, mask), step.terminated | stuck


def _stuck(mask: np.ndarray) -> np.ndarray:
    return ~mask.any(-1).all(-1)  # type: ignore[return-value]


def checked(observed: Observed) -> Observed:
    """`observed`, if each of its rows has a legal action."""
    if observed.mask is not None and np.count_nonzero(_stuck(observed.mask)):
        raise DataError(_NO_LEGAL_ACTION)
    return observed
