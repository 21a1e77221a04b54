"""A team as one decision maker: stacked observations, and the agents' actions side by side."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from graphrl import tree
from graphrl.errors import BuildError, DataError
from graphrl.spaces.branches import Branches
from graphrl.spaces.codec import MASK_KEY, Codec, Info, Observed, Step
from graphrl.spaces.reading import Reader, flag
from graphrl.spaces.structure import AnySpace, graph_dtype, is_bytes, leaves, space_tree, unbounded

MAX_JOINT_ACTIONS = 100_000
"""The most that a table of all joint actions may have."""

STATE_KEY = "graphrl/global_state"
"""Where the global state travels, beside the agents' infos."""

CUT_OFF = "cut_off"


def _flat(space: AnySpace, batch_of_one: np.ndarray) -> np.ndarray:
    flat: Any = gymnasium.spaces.flatten(space, batch_of_one[0])
    return flat / 255 if is_bytes(space) else flat


def state_array(state: Any) -> Any:
    """A global state as one array. The parts of a dict or tuple are joined, keys in order."""
    if isinstance(state, dict):
        state = tuple(state[key] for key in sorted(state, key=str))
    if not isinstance(state, tuple):
        return state
    parts = [np.ravel(state_array(part)) for part in state]
    return np.concatenate([x / 255 if x.dtype == np.uint8 else x for x in parts])


class Place(NamedTuple):
    """One agent's part of a team's actions."""

    branches: Branches
    """Of its own action space."""
    columns: slice
    """Its place in an encoded action."""
    rows: slice
    """Its rows of a mask."""


def places_of_agents(team: Branches) -> list[Place]:
    """Each agent's part, from the branches of a `TeamCodec`."""
    places, column, row = [], 0, 0
    for own in map(Branches, cast("Tuple[Any]", team.space).spaces):
        columns, rows = slice(column, column + own.width), slice(row, row + len(own.sizes))
        places.append(Place(own, columns, rows))
        column, row = columns.stop, rows.stop
    return places


class TeamCodec(Codec):
    """Encodes dicts by agent, as PettingZoo's Parallel API has them.

    Observations of one Box space are stacked as they are; others are flattened and padded.
    An absent agent sees zeros, and has one legal choice in each of its branches.

    If the agents are `independent`, each has episodes of its own. One whom a time limit has just
    cut off, while others go on, is absent too, but is marked in "cut_off" and keeps its last
    observation.
    """

    def __init__(
        self,
        observation_space: AnySpace,
        action_space: AnySpace,
        state_space: AnySpace | None,
        independent: bool = False,
    ) -> None:
        if not isinstance(observation_space, Dict) or not isinstance(action_space, Dict):
            raise BuildError("a team needs a PettingZoo environment, or Dict spaces by agent")
        space_tree(observation_space)  # An agent's entries are joined before any is selected.
        if isinstance(state_space, Dict | Tuple):
            sizes = (math.prod(leaf.shape or ()) for leaf in leaves(state_space).values())
            state_space = unbounded((sum(sizes),))
        self.observation_space, self.action_space, self.state_space = (
            observation_space,
            action_space,
            state_space,
        )
        self.agents = list(action_space)
        self.members = {
            agent: Codec(observation_space[agent], action_space[agent]) for agent in self.agents
        }
        self.branches = Branches(Tuple(action_space.values()))
        self.places = dict(zip(self.agents, places_of_agents(self.branches), strict=True))
        self._has_plain_actions = all(isinstance(x, Discrete) for x in action_space.values())
        self._idle = self.decode_actions(np.zeros((1, self.branches.width), self.branches.dtype))[0]
        """What stands in for the actions of absent agents."""
        inputs = [member.input_space for member in self.members.values()]
        first, *others = (list(leaves(space).values()) for space in inputs)
        forms = {tuple((type(x), x.shape, x.dtype) for x in found) for found in (first, *others)}
        self._alike = len(forms) == 1 and len(first) == 1 and isinstance(first[0], Box)
        count = len(self.agents)
        if not self._alike:
            stacked = unbounded((count, max(map(gymnasium.spaces.flatdim, inputs))))
        else:
            largest = 255 if is_bytes(first[0]) else 254  # Only bytes up to 255 are scaled.
            stacked = unbounded((count, *(first[0].shape or ())), graph_dtype(first[0]), largest)
        parts = {"agents": stacked, "alive": unbounded((count,), bool)}
        parts |= {CUT_OFF: unbounded((count,), bool)} if independent else {}
        self.input_space = Dict(parts | ({} if state_space is None else {"state": state_space}))
        self._parts = parts
        self._is_plain = self._alike and isinstance(inputs[0], Box) and not self.branches.padded
        self._is_plain &= inputs == list(map(observation_space.get, self.agents))
        self._read_stacked = Reader(stacked, "observation")
        self._read_state = None if state_space is None else Reader(state_space, "state")

    def encode(self, observations: Any, infos: Sequence[Info]) -> Observed:
        observed = self._all_at_once(observations, infos) or self._one_by_one(observations, infos)
        return self.with_state(observed, [info.get(STATE_KEY) for info in infos])

    def _all_at_once(self, observations: Any, infos: Sequence[Info]) -> Observed | None:
        """The usual case: agents that are alike, all present, and without masks."""
        agents = self.agents
        if not self._is_plain or any(MASK_KEY in (x.get(a) or ()) for x in infos for a in agents):
            return None
        try:
            stacked = self._read_stacked(
                [[by_agent[agent] for agent in agents] for by_agent in observations]
            )
        except (DataError, LookupError, TypeError):
            return None
        return Observed(self._observation(stacked, np.ones(stacked.shape[:2], bool)), None)

    def _observation(self, stacked: np.ndarray, alive: np.ndarray) -> dict[str, np.ndarray]:
        observation = {"agents": stacked, "alive": alive}
        if CUT_OFF in self._parts:
            observation[CUT_OFF] = np.zeros(alive.shape, bool)
        return observation

    def _one_by_one(self, observations: Any, infos: Sequence[Info]) -> Observed:
        parts = self._parts["agents"], self._parts["alive"]
        stacked, alive = (np.zeros((len(infos), *x.shape), x.dtype) for x in parts)
        mask = self.legal(None, len(infos))
        for row, (observation, info) in enumerate(zip(observations, infos, strict=True)):
            if not isinstance(observation, dict):
                raise DataError(f"a team's observation is a dict by agent, got {observation!r:.60}")
            for column, (agent, member) in enumerate(self.members.items()):
                own_mask = mask[row, self.places[agent].rows]
                if agent not in observation:
                    own_mask[:, 1:] = False
                    continue
                try:
                    own, legal = member.encode([observation[agent]], [info.get(agent) or {}])
                except DataError as error:
                    raise DataError(f"{agent}: {error}") from None
                alive[row, column] = True
                self.masks_come_in_info |= member.masks_come_in_info
                if self._alike:
                    stacked[row, column] = (
                        own if isinstance(own, np.ndarray) else tree.leaves(own)[0]
                    )[0]
                else:
                    flat = np.concatenate(
                        list(map(_flat, leaves(member.input_space).values(), tree.leaves(own)))
                    )
                    stacked[row, column, : len(flat)] = flat
                if legal is not None:
                    own_mask[:, : legal.shape[-1]] = legal[0]
            if observation and not alive[row].any():
                raise DataError(f"the observation names none of the agents {self.agents}")
        return Observed(self._observation(stacked, alive), None if mask.all() else mask)

    def has_masks(self) -> bool:
        return self.masks_come_in_info or any(map(Codec.has_masks, self.members.values()))

    def for_independent_agents(self) -> "TeamCodec":
        if CUT_OFF in self._parts:
            return self
        return TeamCodec(self.observation_space, self.action_space, None, independent=True)

    def with_state(self, observed: Observed, states: list[Any]) -> Observed:
        """`observed` with these global states. Acting needs none, so there they may be None."""
        if (read := self._read_state) is None:
            return observed
        if states[0] is None:
            state = np.zeros((len(states), *read.shape), read.dtype)
        else:
            state = read(list(map(state_array, states)) if len(read.shape) == 1 else states)
        return Observed(observed.observation | {"state": state}, observed.mask)

    def encode_step(self, results: Sequence[tuple[Any, ...]]) -> Step:
        joined, cut_alone = [], {}
        for row, (observation, rewards, terminated, truncated, info) in enumerate(results):
            if (
                not all(isinstance(x, dict) for x in (rewards, terminated, truncated))
                or not rewards
            ):
                raise DataError("a team's rewards, terminations and truncations are dicts by agent")
            # When a time limit ends the episode, those whom it cut off still have a future.
            cut = {
                agent: observation[agent]
                for agent in self.agents
                if agent in observation
                and not ((x := terminated.get(agent)) is not False and flag(x, "terminated"))
            }
            staying = {
                agent: own
                for agent, own in cut.items()
                if not ((x := truncated.get(agent)) is not False and flag(x, "truncated"))
            }
            if 0 < len(staying) < len(cut) and CUT_OFF in self._parts:
                cut_alone[row] = {a: own for a, own in cut.items() if a not in staying}
            # Over those present, the mean would rise when one who earns little leaves.
            reward = sum(rewards.values()) / len(self.agents)
            joined.append((staying or cut, reward, not cut, not staying, info))
        step = super().encode_step(joined)
        for row, observations in cut_alone.items():
            last, following = self._one_by_one([observations], [{}])[0], step.following.observation
            following[CUT_OFF][row] = is_cut = last["alive"][0]
            following["agents"][row, is_cut] = last["agents"][0, is_cut]
        rewards = [result[1].get(agent, 0.0) for result in results for agent in self.agents]
        return step._replace(agent_rewards=self.encode_rewards(rewards).reshape(len(results), -1))

    def indices_for(self, action: Any, observed: Observed) -> np.ndarray:
        present = {
            agent
            for agent, alive in zip(self.agents, observed.observation["alive"][0], strict=True)
            if alive
        }
        if not isinstance(action, dict) or not present <= action.keys() <= self.members.keys():
            raise DataError(f"a team's action is a dict with an entry for each of {list(present)}")
        return self.branches.encode([tuple((self._idle | action).values())])

    def decode_actions(self, indices: np.ndarray) -> list[Any]:
        if self._has_plain_actions:
            rows = (indices + self.branches.starts).tolist()
        else:
            rows = self.branches.decode(indices)
        return [dict(zip(self.agents, row, strict=True)) for row in rows]

    def action_for(self, indices: np.ndarray, observed: Observed) -> Any:
        return self.actions_for(indices, observed)[0]

    def actions_for(self, indices: np.ndarray, observed: Observed) -> Any:
        rows = zip(self.decode_actions(indices), observed.observation["alive"], strict=True)
        return [dict(itertools.compress(action.items(), alive)) for action, alive in rows]

    def count(self, observations: Any) -> int:
        if not isinstance(observations, list):
            raise DataError("a team's observations are a list, with a dict for each environment")
        return len(observations)

    def by_action(self, values: np.ndarray) -> Any:
        return {
            agent: self.members[agent].by_action(values[place.rows, : place.branches.shape[1]])
            for agent, place in self.places.items()
            if place.branches.real.size
        }

    def by_agent(self, values: np.ndarray) -> Any:
        return dict(zip(self.agents, values.tolist(), strict=True))

    def is_same(self, latest: Observed, observed: Observed) -> bool:
        # An agent that has just left may still stand in the environment's dict.
        alive = latest.observation["alive"]
        return np.array_equal(
            latest.observation["agents"][alive], observed.observation["agents"][alive]
        )
