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
        self._latest: list[bytes] = []
        self._masks_come_in_info = False

    def reset(self) -> None:
        """Treat the next observation as the first of an episode."""
        self._collector = self._evaluator = None

    def collector(self, observation: Any, info: Info | None) -> Actor:
        """The collecting actor, at this observation. An unexpected one starts an episode."""
        seen = self.codec.encode([observation], [info or {}])
        content = _content(seen)
        if self._collector is None or content != self._latest:
            self._collector, self._latest = Actor(self.agent, "collect", seen), content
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

    def observe(self, observation: Any, action: Any, result: tuple[Any, ...]) -> None:
        """Store a step. `result` is what `env.step` returned, but its info may be None."""
        actions, step = (
            self.codec.encode_actions([action]),
            self.codec.encode_step([(*result[:4], result[4] or {})]),
        )
        if result[4] is None and self._masks_come_in_info and not step.terminated[0]:
            raise DataError(
                "action masks come in the info, so observe needs the next one: info=info"
            )
        actor = self._collector
        if actor is None or not _shares_arrays(observation, result[0]):
            actor = self.collector(observation, None)
        actor.follow(actions, step)
        self._latest = _content(step.following)
        if step.ended:
            self.reset()


def _shares_arrays(observation: Any, following: Any) -> bool:
    """Whether the environment reuses an array. Then only the copy made on acting is right."""
    if isinstance(observation, np.ndarray):
        return observation is following
    arrays = {id(x) for x in tree.leaves(observation) if isinstance(x, np.ndarray)}
    return any(id(x) in arrays for x in tree.leaves(following))


def _content(seen: Seen) -> list[bytes]:
    return list(map(np.ndarray.tobytes, tree.leaves(seen.observation)))
