"""The root component of an agent: what all algorithms share."""

import functools
from typing import ClassVar, NamedTuple

from graphrl import ops, tree
from graphrl.algorithms.settings import Settings
from graphrl.components import (
    Demonstrations,
    Exploration,
    Layer,
    Memory,
    Optimizer,
    Sequential,
)
from graphrl.components.actions import unrestricted
from graphrl.components.batches import Batch, RolloutBatch
from graphrl.components.environments.simulation import Result
from graphrl.components.explorations import WarmUp
from graphrl.components.layers.containers import keeps_episode_state, split_at_memory
from graphrl.components.memories.buffer import Links
from graphrl.components.memories.transitions import Transition
from graphrl.components.optimizers import Parts, descend, joint_norm
from graphrl.components.scales import ObservationScale, ValueScale, has_own_units
from graphrl.components.teams.networks import EachAgent
from graphrl.components.values.base import Metrics
from graphrl.errors import SpecError
from graphrl.graph import (
    Borrowed,
    Builder,
    Component,
    Mode,
    Pack,
    graph_fn,
    in_mode,
    mode,
)
from graphrl.graph.episodes import States, with_episode_state
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.spaces.codec import Observed, Step
from graphrl.tensor import required
from graphrl.tree import Tree

AnyBatch = Batch | RolloutBatch
LossResult = tuple[Tensor, tuple[Metrics, "Tensor | None"]]
"""What to minimise; then named values, and any errors [B, any] whose sizes sum to a priority."""

_LEAST_TRACKED_STEPS = 64


class Episodes(NamedTuple):
    """Where the episodes of B environments stand. A team's states have a row for each agent."""

    observation: Tree
    """The latest, as it is stored."""
    mask: Tensor | None
    preprocessor_state: States
    network_state: States
    links: Links


class Decision(NamedTuple):
    """Encoded actions, and the state that the network is in after choosing them."""

    action: Tensor
    network_state: States


class Algorithm(Settings, type=None):
    """Acts, observes what follows, and updates.

    A new algorithm subclasses `OffPolicy` or `OnPolicy`, and defines `assemble`, `choose` and
    `loss`, or those of them that differ. What it assembles becomes `self.online`.
    """

    for_teams: ClassVar[bool] = False
    uses_global_state: ClassVar[bool] = True
    """Whether a team's observations are to hold the environment's global state, if it has one."""
    unit_spans_return: ClassVar[bool] = True
    """Whether the automatic unit of values is the size of a return, and not of one reward."""
    rollout_metric_names: ClassVar[tuple[str, ...]] = ()
    """What `update` returns of a whole rollout, after the metrics of its last batch."""

    # What an algorithm defines.

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        """Return what `optimizer` trains, for preprocessed observations from `space`."""
        raise NotImplementedError

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """Encoded actions for preprocessed observations. `graph.mode()` tells their purpose."""
        raise NotImplementedError

    def loss(self, batch: Tree) -> LossResult:
        """What to minimise; then named values, and any errors [B, any] that sum to a priority."""
        raise NotImplementedError

    def modify_reward(
        self, reward: Tensor, observation: Tree, action: Tensor, next_observation: Tree
    ) -> Tensor:
        """The reward [B] to learn from, for a step that has just been taken."""
        return reward

    def trained_parts(self) -> dict[Optimizer, Parts]:
        """Each optimizer, with the components that it trains."""
        return {self.optimizer: self.online}

    def weighed_loss(self, batch: Tree) -> LossResult:
        """`loss`, as the optimizers are to see it."""
        return self.loss(batch)

    def optimize(self, batch: Tree) -> tuple[Metrics, Tensor | None]:
        """Step the optimizers, and return the named values and the errors."""
        parts = self.trained_parts() | {self.other_optimizer: None}
        loss, (values, errors), norm = descend(lambda: self.weighed_loss(batch), parts)
        return values | {"loss": loss, "gradient_norm": norm}, errors

    def after_update(self) -> None:
        """What follows the optimizers' steps."""

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        """The methods that users can call on an observation, with their further arguments."""
        return {}

    def has_scaled_values(self) -> bool:
        """Whether its networks give values through `value_scale`."""
        return False

    def input_networks(self) -> list[list[Layer]]:
        """The lists of layers in the spec that read the observation."""
        return [self.network or []]

    def critic_encoder(self) -> Layer | None:
        """Layers that acting does not need, but runs if they have statistics or a state to keep."""
        return None

    # What a kind of algorithm defines: how steps are kept, and how they are learned from.

    def first_links(self, count: int) -> Links:
        """What so many new episodes carry along for the memory."""
        raise NotImplementedError

    def store(self, step: Transition, episodes: Episodes) -> Links:
        """Keep a step of each episode, and return what they carry on."""
        raise NotImplementedError

    def update(self, amount: int, replicas: int = 1) -> Tensor:
        """Learn from the memory, and return the metrics of the last update, in one vector."""
        raise NotImplementedError

    def updates_in(self, amount: int) -> int:
        """How many steps of the optimizer `update` makes."""
        return amount

    def example_batch(self) -> AnyBatch:
        """While building, a batch from the memory."""
        raise NotImplementedError

    def build_update(self, builder: Builder) -> None:
        """Add the entry point "update", and any that its stages need."""
        raise NotImplementedError

    # The parts.

    def split_preprocessors(self, layers: list[Layer]) -> tuple[list[Layer], list[Layer]]:
        """Those that run before an observation is stored, and those that run after."""
        return split_at_memory(layers)

    def compose_preprocessors(self, branches: Branches) -> None:
        """Split the preprocessors into those before the memory and those after it."""
        self.refuse_episode_state("reward_preprocessors")
        layers = self.preprocessors
        if self.for_teams and layers:
            layers = [EachAgent(steps=Sequential(layers=layers))]
        early, late = self.split_preprocessors(layers)
        self.before_memory, self.after_memory = Sequential(layers=early), Sequential(layers=late)
        self.reward_steps = Sequential(layers=self.reward_preprocessors)
        self.observation_scale = ObservationScale(
            is_scaled=self._is_scaled, for_teams=self.for_teams
        )
        self.value_scale = ValueScale(
            is_on=self.auto_scale and self.has_scaled_values(),
            discount=self.discount if self.unit_spans_return else 0,
        )
        self.branches = branches
        self.reward_shape: tuple[int, ...] = ()
        """Of one environment's reward. With an axis, each agent of a team learns from its own."""
        self.state_shapes: dict[Mode, dict[str, tuple[tuple[int, ...], str]]] = {}
        """The shape and dtype of each of the network's states, for one environment."""
        self.critic_follows_episodes = False
        self.is_prioritized = False
        """Whether the memory is told the errors of each update."""
        self.metric_names: list[str] = []
        """Of the vector that an update returns."""

    def _is_scaled(self, key: str) -> bool:
        is_preprocessed = not self.for_teams or key == "agents"
        preprocessors = self.preprocessors if is_preprocessed else []
        return not has_own_units(key, preprocessors, self.input_networks())

    def network_input(self, observation: Tree) -> Tree:
        """What the networks get for observations as they are stored."""
        observation = self.after_memory(observation)
        return self.observation_scale(observation) if self.auto_scale else observation

    def compose(self, space: AnySpace, branches: Branches) -> None:
        """Make the other parts, for preprocessed observations from `space`."""
        self.online: Tree = self.assemble(space, branches).clone()
        self.other_optimizer = self.optimizer.clone()
        self.explorer: Exploration | None = None
        self.warm_up: WarmUp | None = None
        self.imitation: Demonstrations | None = None

    def explore_with(self, exploration: Exploration | None) -> None:
        """Have an exploration vary the actions while collecting."""
        self.explorer = exploration
        if exploration is not None:
            exploration.is_team = self.for_teams
            exploration.prepare(self.branches)

    @property
    def steps_memory(self) -> Memory:
        """Where the steps are kept."""
        raise NotImplementedError

    def is_recurrent(self) -> bool:
        """Whether the network's output depends on earlier steps."""
        return keeps_episode_state(self.network or [])

    def refuse_episode_state(self, field: str) -> None:
        """Refuse layers in that field that depend on earlier steps."""
        if keeps_episode_state(getattr(self, field) or []):
            raise SpecError('cannot depend on earlier steps, as "network" can', (field,))

    def legal(self, mask: Tensor | None, count: int) -> Tensor | None:
        """The legal actions of so many rows, spelt out. None only without discrete actions."""
        if mask is not None or not self.branches.real.size:
            return mask
        return unrestricted(self.branches, count)

    # The step.

    def reward_in(self, step: Step | Result) -> Tensor:
        """The reward of a step that `observe` is to be given."""
        return required(step.agent_rewards) if self.reward_shape else step.reward

    @graph_fn
    def start(self, first: Observed, is_seen: bool = True) -> Episodes:
        """New episodes, from their first observations.

        Unless `is_seen`, some may never be played, so running statistics leave them out.
        """
        count = tree.leaves(first)[0].shape[0]
        with in_mode(mode() if is_seen else "evaluate"):
            observation, state = with_episode_state({}, self.before_memory, first.observation)
        zeros = {
            path: ops.zeros((count * shape[0], *shape[1:]), dtype)
            for path, (shape, dtype) in self.state_shapes.get(mode(), {}).items()
        }
        links = self.first_links(count) if mode() == "collect" else {}
        return Episodes(observation, first.mask, state, zeros, links)

    @graph_fn
    def act(self, episodes: Episodes, may_warm_up: bool = False) -> Decision:
        """Choose an action in each episode, and explore while collecting."""
        mask = self.legal(episodes.mask, tree.leaves(episodes.observation)[0].shape[0])

        def decide() -> Tensor:
            observation = self.network_input(episodes.observation)
            action = self.choose(observation, mask)
            if self.critic_follows_episodes and (encoder := self.critic_encoder()) is not None:
                encoder(observation)
            if mode() == "collect" and self.explorer is not None:
                action = self.explorer(action, mask)
            return self.warm_up(action, mask) if may_warm_up and self.warm_up else action

        return Decision(*with_episode_state(episodes.network_state, decide))

    @graph_fn
    def observe(
        self,
        episodes: Episodes,
        decision: Decision,
        reward: Tensor,
        terminated: Tensor,
        following: Observed,
    ) -> Episodes:
        """Move the episodes on by what their actions led to, and store that while collecting."""
        observation, state = with_episode_state(
            episodes.preprocessor_state, self.before_memory, following.observation
        )
        links = episodes.links
        if mode() == "collect":
            stored, reward = Observed(observation, following.mask), self.reward_steps(reward)
            links = self.keep(episodes, decision.action, reward, terminated, stored)
        return Episodes(observation, following.mask, state, decision.network_state, links)

    def keep(
        self,
        episodes: Episodes,
        action: Tensor,
        reward: Tensor,
        terminated: Tensor,
        following: Observed,
    ) -> Links:
        """Store a step of each episode, whose reward and next observation are preprocessed."""
        before, (observation, mask) = episodes.observation, following
        if type(self).modify_reward is not Algorithm.modify_reward:
            with in_mode("evaluate"):  # Acting adds them to the statistics.
                now, then = self.network_input(before), self.network_input(observation)
            reward = self.modify_reward(reward, now, action, then)
            ops.check_shape(reward, (*terminated.shape, *self.reward_shape))
        step = Transition(before, action, reward, terminated, observation, episodes.mask, mask)
        return self.store(step, episodes)

    def prepared(self, batch: AnyBatch) -> Tree:
        """A batch of stored steps, as `loss` gets it."""
        preprocess = self.network_input if self.after_memory.layers or self.auto_scale else None
        return batch.prepared(preprocess, self.legal(None, batch.action.shape[0]))

    def track_units(self, observation: Tree, reward: Tensor, steps: int = 1) -> None:
        """Add stored observations, and rewards over so many steps, to the automatic scales."""

        def track() -> None:
            self.observation_scale.track(self.after_memory(observation))
            self.value_scale.track(reward, steps)

        # A few steps say nothing. Demonstrations count in the memory, and samplers on the host.
        is_enough = self.steps_memory.inserted.value >= _LEAST_TRACKED_STEPS
        is_enough = is_enough | (ops.feed(lambda host: host.steps >= _LEAST_TRACKED_STEPS) > 0)
        ops.cond(is_enough, track, lambda: None)

    @graph_fn
    def learn(self, batch: AnyBatch) -> tuple[Metrics, Tensor | None]:
        """One update on a batch of stored steps. Returns the named values and the errors."""
        values, errors = self.optimize(self.prepared(batch))
        self.after_update()
        # A loss is taken before the step, so it cannot show that the step itself went wrong.
        norm = joint_norm([ops.norm(pack.value) for pack in self.trained_packs.part])
        return values | {"weight_norm": norm}, errors

    @functools.cached_property
    def trained_packs(self) -> Borrowed[list[Pack]]:
        """The flat vectors that optimizers step. They are known after the first step."""
        packs = (variable.pack for variable in self.variables() if variable.trainable)
        return Borrowed([pack for pack in dict.fromkeys(packs) if pack is not None])

    def learn_briefly(self, batch: AnyBatch) -> tuple[Tensor, Tensor | None]:
        """`learn`, handing back as little as it can, as each result costs microseconds.

        That is one vector of the scalar values, and the errors if the memory has a use for them.
        """
        values, errors = self.learn(batch)
        metrics = ops.stack([x for x in values.values() if not x.ndim])
        return metrics, errors if isinstance(batch, Batch) and batch.weight is not None else None

    @graph_fn
    def learn_from(self, batches: AnyBatch, count: int) -> tuple[Tensor, Tensor | None]:
        """`learn_briefly` on one batch, or on each of `count` along a leading axis."""
        if count == 1:
            return self.learn_briefly(batches)
        return ops.scan(lambda _, batch: (None, self.learn_briefly(batch)), None, batches)[1]
