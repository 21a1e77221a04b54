"""Following episodes through the calls of a user's own act/observe loop."""

import copy
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.agents.actor import Actor, checked
from graphrl.agents.clock import Clock
from graphrl.agents.placement import Placement
from graphrl.errors import DataError
from graphrl.spaces.codec import Codec, Info, Observed

_MISSING_INFO = "action masks come in the environment's info, so pass that too: info=info"


def check_info(codec: Codec, info: object) -> None:
    """Refuse to act without the info, once one has held a mask."""
    if info is None and codec.masks_come_in_info:
        raise DataError(_MISSING_INFO)


class OwnLoop:
    """One episode that is being collected, and another that is being evaluated."""

    def __init__(self, placement: Placement, clock: Clock, codec: Codec) -> None:
        self.placement, self.clock, self.codec = placement, clock, codec
        self._collector: Actor | None = None
        self._evaluator: Actor | None = None
        self._latest = Observed(None, None)
        self._acted: dict[bool, tuple[Any, Observed]] = {}
        """By `explore`: the object last acted on, and what it held before any reuse."""
        self._chosen: np.ndarray | None = None
        """The encoded action that exploring gave for this step."""
        self._lacks_a_state = False
        """Whether a step of the evaluation episode came without the team's global state."""
        acting = placement.executor.graph.entry_points["collect/act"]
        self._must_act = bool(acting.writes or acting.outputs.network_state)

    def get_state(self) -> dict[str, Any] | None:
        """The episode that is being collected, if there is one."""
        if self._collector is None:
            return None
        return {"actor": self._collector.get_state(), "latest": self._latest}

    def set_state(self, state: dict[str, Any] | None) -> None:
        """The inverse of `get_state`."""
        if state is not None:
            self._collector = Actor(self.placement, "collect", state["actor"])
            self._latest = Observed(*state["latest"])

    def reset(self, explore: bool) -> None:
        """Treat the next observation of one of the episodes as a first one."""
        if explore:
            self._collector = None
        else:
            self._evaluator, self._lacks_a_state = None, False

    def act(self, observation: Any, explore: bool, info: Info | None, state: Any) -> Any:
        """The next action of one of the episodes."""
        check_info(self.codec, info)
        observed = self.codec.encode([observation], [info or {}])
        observed = self.codec.with_state(observed, [state])
        if explore:
            actor = self._collect_at(observed)
        else:
            actor = self._evaluator = self._moved_on(self._evaluator, observed)
            self._lacks_a_state |= state is None
        self._acted[explore] = observation, observed
        actions = actor.act()
        self._chosen = actions if explore else self._chosen
        return self.codec.action_for(actions, actor.observed)

    def check_states(self, state: object) -> None:
        """Refuse to value an observation without each global state that the value depends on."""
        if self.codec.state_space is None:
            return
        if state is None:
            raise DataError("this team's values depend on the global state; pass state=")
        critic = self.placement.algorithm.critic_encoder()
        if self._lacks_a_state and critic is not None and critic.keeps_episode_state():
            problem = "this team's critic remembers the episode's earlier global states"
            raise DataError(f"{problem}; pass state= to each act since the last reset")

    def peek(self, observation: Any) -> Actor:
        """The evaluating actor as it would be at this observation."""
        observed = Observed(self.codec.encode([observation], [{}]).observation, None)
        return self._moved_on(copy.copy(self._evaluator), observed)

    def _moved_on(self, actor: Actor | None, observed: Observed) -> Actor:
        if actor is None:
            return Actor(self.placement, "evaluate", observed)
        actor.advance(checked(observed))
        return actor

    def _collect_at(self, observed: Observed) -> Actor:
        """The collecting actor at this observation. An unexpected one starts an episode."""
        if self._collector is None or not self.codec.is_same(self._latest, observed):
            self._collector, self._latest = Actor(self.placement, "collect", observed), observed
        elif observed.mask is not None and self._collector.observed.mask is None:
            self._collector.observed = Observed(
                self._collector.observed.observation, checked(observed).mask
            )
        return self._collector

    def observe(self, observation: Any, action: Any, result: tuple[Any, ...], states: Any) -> None:
        """Store a step. `result` is what `env.step` returned, but its info may be None."""
        codec, (*outcome, info) = self.codec, result
        if states is None and codec.state_space is not None:
            raise DataError("this team trains on a global state; pass states=(state, next_state)")
        step = codec.encode_step([(*outcome, info or {})])
        if info is None and codec.masks_come_in_info and not step.terminated[0]:
            raise DataError(_MISSING_INFO)
        acted = {
            how: observed for how, (given, observed) in self._acted.items() if given is observation
        }
        observed = acted.get(True) or acted.get(False) or codec.encode([observation], [{}])
        actor = self._collect_at(observed)
        actions = codec.indices_for(action, actor.observed)
        if not codec.branches.is_discrete and self._chosen is not None:
            given = codec.indices_for(codec.action_for(self._chosen, observed), observed)
            # A policy learns from what it drew, not from what the bounds left of that.
            actions = np.where(given == actions, self._chosen, actions)
        has_acted = True in self._acted
        if states is not None:
            known, actor.observed = actor.observed, codec.with_state(actor.observed, [states[0]])
            if self.placement.algorithm.critic_follows_episodes:
                # At an episode's start, the critic was run before the state was known.
                pair = known.observation, actor.observed.observation
                has_acted &= all(tree.leaves(tree.map_leaves(np.array_equal, *pair)))
            step = step._replace(following=codec.with_state(step.following, [states[1]]))
        if self._must_act and not has_acted:
            actor.act()  # Statistics and states move on the way through the network.
        self.clock.make_room(1)
        actor.follow(actions, step)
        self._latest, self._acted, self._chosen = step.following, {}, None
        if step.ended:
            for explore in {True, *acted}:
                self.reset(explore)
