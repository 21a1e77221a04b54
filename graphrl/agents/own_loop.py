"""Following an episode through the calls of a user's own act/observe loop."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrl import tree
from graphrl.agents.actor import Actor, checked
from graphrl.errors import DataError
from graphrl.spaces.codec import ALL_ROWS, Info, Seen

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent


class OwnLoop:
    """One episode that is being collected, and one that is being evaluated."""

    def __init__(self, agent: "Agent") -> None:
        self.agent, self.codec = agent, agent.codec
        self._collector: Actor | None = None
        self._evaluator: Actor | None = None
        self._latest = Seen(None, None)
        self._masks_come_in_info = False

    def reset(self) -> None:
        """Treat the next observation as the first of an episode."""
        self._collector = self._evaluator = None

    def get_state(self) -> dict[str, Any] | None:
        """The episode that is being collected, if there is one."""
        if self._collector is None:
            return None
        return {"actor": self._collector.get_state(), "latest": self._latest}

    def set_state(self, state: dict[str, Any] | None) -> None:
        """The inverse of `get_state`."""
        if state is not None:
            self._collector = Actor(self.agent, "collect", state["actor"])
            self._latest = Seen(*state["latest"])

    def collector(self, observation: Any, info: Info | None) -> Actor:
        """The collecting actor, at this observation. An unexpected one starts an episode."""
        seen = self.codec.encode([observation], [info or {}])
        if self._collector is None or not self.codec.is_same(self._latest, seen):
            self._collector, self._latest = Actor(self.agent, "collect", seen), seen
        elif info and seen.mask is not None:
            self._collector.seen = Seen(self._collector.seen.observation, checked(seen).mask)
        self._masks_come_in_info |= self.codec.has_mask(info)
        return self._collector

    def evaluator(self, observation: Any, info: Info | None, *, peek: bool = False) -> Actor:
        """The evaluating actor, moved on to this observation; with `peek`, a copy of it."""
        seen = self.codec.encode([observation], [info or {}])
        if peek:
            seen = Seen(seen.observation, None)
        if self._evaluator is None:
            actor = Actor(self.agent, "evaluate", seen)
        else:
            actor = copy.copy(self._evaluator) if peek else self._evaluator
            actor.advance(ALL_ROWS, checked(seen))
        if not peek:
            self._evaluator = actor
        return actor

    def observe(self, observation: Any, action: Any, result: tuple[Any, ...], states: Any) -> None:
        """Store a step. `result` is what `env.step` returned, but its info may be None."""
        *outcome, info = result
        if states is None and self.codec.state_space is not None:
            raise DataError("this team trains on a global state; pass states=(state, next_state)")
        state, next_state = (None, None) if states is None else states
        actions = self.codec.encode_actions([action])
        step = self.codec.encode_step([(*outcome, info or {})])
        if states is not None:
            step = step._replace(following=self.codec.with_state(step.following, [next_state]))
        if info is None and self._masks_come_in_info and not step.terminated[0]:
            raise DataError("action masks come in the info, so observe needs it too: info=info")
        actor = self._collector
        if actor is None or not _shares_arrays(observation, result[0]):
            actor = self.collector(observation, None)
        actor.seen = self.codec.with_state(actor.seen, [state])
        actor.follow(actions, step)
        self._latest = step.following
        if step.ended:
            self.reset()


def _shares_arrays(observation: Any, following: Any) -> bool:
    """Whether the environment reuses an array. Then only the copy made on acting is right."""
    if isinstance(observation, np.ndarray):
        return observation is following
    arrays = {id(x) for x in tree.leaves(observation) if isinstance(x, np.ndarray)}
    return any(id(x) in arrays for x in tree.leaves(following))
