"""The root component of an agent: what all value-based algorithms share."""

import dataclasses
import functools
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from graphrl import ops
from graphrl.agents.run import Run
from graphrl.components import (
    Adam,
    Constant,
    DQfD,
    EpsilonGreedy,
    Exploration,
    Layer,
    Memory,
    NoisyDense,
    Optimizer,
    Replay,
    Sequential,
    TargetSync,
)
from graphrl.components.actions import greedy
from graphrl.components.fields import Fraction, PositiveFraction, Size
from graphrl.components.layers.containers import keeps_episode_state, split_at_memory
from graphrl.components.memories.records import Batch, Outcome
from graphrl.components.target_sync import copy_variables
from graphrl.components.values.base import Metrics
from graphrl.components.values.heads import ActionHead
from graphrl.errors import BuildError, SpecError
from graphrl.graph import (
    Builder,
    Component,
    EntryPoint,
    Graph,
    Mode,
    building,
    graph_fn,
    with_episode_state,
)
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box, Branches, MultiDiscrete, tree_space, unbounded
from graphrl.spaces.codec import Codec
from graphrl.tree import Tree, map_leaves

ACTING_MODES: tuple[Mode, ...] = ("collect", "evaluate")
_SEQUENCE_STEPS = 32


class Algorithm(Component, type=None):
    """Learns action values from a replay memory.

    A subclass defines `assemble`, `q_values` and `loss`. What it assembles becomes `self.online`,
    and a clone of that `self.target`.
    """

    for_teams: ClassVar[bool] = False
    reads_current_mask: ClassVar[bool] = False

    discount: Fraction = 0.99
    """The factor on each later step's reward."""
    n_step: Annotated[int, Field(gt=0, le=1000)] = 1
    """How many steps of real rewards a target sums before it bootstraps."""
    preprocessors: list[Layer] = []
    """Applied to each observation, in order."""
    reward_preprocessors: list[Layer] = []
    """Applied to the rewards that are learned from. Reported returns stay the environment's."""
    network: list[Layer] | None = None
    """The hidden layers; by default chosen for the observations. The output layer is added."""
    head: list[Layer] = []
    """Hidden layers before the output layer. Each dueling stream has its own copy."""
    dueling: bool = False
    """Separate streams for the state's value and the actions' advantages."""
    double: bool = True
    """The online network chooses the next action and the target network values it."""
    memory: Memory = Replay()
    """Where steps are kept."""
    sequence_steps: Annotated[int, Field(gt=0, le=10_000)] | None = None
    """Learn from windows of this many steps. By default 32 if the network is recurrent."""
    burn_in_steps: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """Steps before a window that only set up the recurrent state. By default a quarter of it."""
    exploration: Exploration = EpsilonGreedy()
    """How actions are varied while collecting. With noisy layers, the default epsilon is 0."""
    optimizer: Optimizer = Adam(max_grad_norm=10)
    """Trains the online network."""
    batch_size: Size = 32
    """Steps, or windows of steps, for each update."""
    warmup_steps: NonNegativeInt = 500
    """Steps of uniformly random actions before the first update."""
    update_every_steps: PositiveInt = 4
    """Steps between rounds of updates."""
    updates_per_round: PositiveInt = 1
    """Updates in each round."""
    target_sync_updates: PositiveInt = 250
    """Updates between moves of the target network."""
    target_sync_rate: PositiveFraction = 1.0
    """How far the target network moves: 1 is a copy, less is a Polyak average."""
    act_on: Literal["auto", "host", "backend"] = "auto"
    """Where actions are computed. "auto" takes NumPy on the host unless the network is large."""
    run: Run = Run()
    """The environment, length and seed of a run."""

    def model_post_init(self, context: Any) -> None:
        if "exploration" not in self.model_fields_set and self.noise() is not None:
            self.exploration = EpsilonGreedy(epsilon=Constant(value=0))

    def noise(self) -> float | None:
        """The initial sigma of the last noisy layer, if there is one."""
        sigmas = [part.sigma for part in self.walk() if isinstance(part, NoisyDense)]
        return sigmas[-1] if sigmas else None

    def window(self) -> tuple[int, int] | None:
        """The length and burn-in of the windows that are replayed, if any are."""
        is_recurrent = keeps_episode_state(self.network or [])
        if not is_recurrent and self.burn_in_steps:
            raise SpecError("has no effect without a recurrent layer", ("burn_in_steps",))
        if (length := self.sequence_steps or (_SEQUENCE_STEPS if is_recurrent else None)) is None:
            return None
        default = length // 4 if is_recurrent else 0
        return length, default if self.burn_in_steps is None else self.burn_in_steps

    def output_layers(self, sizes: list[int]) -> ActionHead:
        """A head with a value for each action of branches of these sizes."""
        return ActionHead(sizes=sizes, hidden=self.head, dueling=self.dueling, noise=self.noise())

    def observation_steps(self) -> list[Layer]:
        """The preprocessors, as they apply to the encoded observation."""
        return self.preprocessors

    def questions(self) -> dict[str, tuple[AnySpace, ...]]:
        """The methods that users can ask of an observation, with their further arguments."""
        return {"q_values": (), "return_distribution": ()}

    def imitation(self) -> DQfD | None:
        """How demonstrations are learned from, if they are."""
        return None

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        """Return all that is trained and has a target copy, for observations from `space`."""
        raise NotImplementedError

    def q_values(self, observation: Tree) -> Tensor:
        """The values [B, K, A] that actions are chosen by."""
        raise NotImplementedError

    def return_distribution(self, observation: Tree) -> tuple[Tensor, Tensor]:
        """Possible returns and their probabilities, which broadcast to [B, K, A, N]."""
        values = self.q_values(observation)[..., None]
        return values, values * 0 + 1

    def loss(self, batch: Batch) -> tuple[Tensor, tuple[Metrics, Tensor]]:
        """What to minimise; then named values, and errors [B, any] that sum to a priority."""
        raise NotImplementedError

    def optimize(self, batch: Batch) -> tuple[Metrics, Tensor]:
        """Step the optimizer, and return the metrics and priority signals."""
        return self.optimizer.minimize(lambda: self.loss(batch), self.online)[1]

    def update(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """One update that hands back as little as it can, as each result costs microseconds.

        That is one vector of the metrics in `metric_names`, and any priority signals.
        """
        values, signals = self.update_with_values(batch)
        if building():
            self.metric_names = [name for name, x in values.items() if not x.ndim]
        metrics = ops.stack([values[name] for name in self.metric_names])
        return metrics, None if batch.weight is None else signals

    @graph_fn
    def update_with_values(self, batch: Batch) -> tuple[Metrics, Tensor]:
        """One update, from stored observations."""
        if self.after_memory.layers:
            batch = batch.map_observations(self.after_memory)
        values, signals = self.optimize(batch)
        self.target_sync(self.online, self.target)
        if building():
            trained = set(self.variables()) - set(self.target.variables())
            self.packs = dict.fromkeys(
                v.pack for v in self.variables() if v.pack and v in trained
            ).keys()
        # A loss is taken before the step, so it cannot show that the step itself went wrong.
        norms = [ops.norm(pack.value) for pack in self.packs]
        norm = norms[0] if len(norms) == 1 else ops.norm(ops.stack(norms))
        return values | {"weight_norm": norm}, signals

    @graph_fn
    def act(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """The greedy actions [B, K], for observations as they are stored."""
        if self.after_memory.layers:
            observation = self.after_memory(observation)
        return greedy(self.q_values(observation), mask)

    def build(self, codec: Codec, seed: int) -> Graph:
        """Create the sub-components and variables for these spaces, and all entry points."""
        for name in ("reward_preprocessors", "head"):
            if keeps_episode_state(getattr(self, name)):
                raise SpecError('cannot depend on earlier steps, as "network" can', (name,))
        early, late = split_at_memory(self.observation_steps())
        self.before_memory, self.after_memory = Sequential(layers=early), Sequential(layers=late)
        self.reward_steps = Sequential(layers=self.reward_preprocessors)
        self.target_sync = TargetSync(
            every_updates=self.target_sync_updates, rate=self.target_sync_rate
        )
        builder = Builder(self, seed)

        def add(name: str, function: Any, *inputs: Tree, mode: Mode = "evaluate") -> Any:
            """Add an entry point whose first argument and last result is the episode state."""
            entry = EntryPoint(
                lambda state, *a: with_episode_state(state, function, *a), ({}, *inputs), mode
            )
            return tree_space(map_leaves(lambda x: x.space, builder.add(name, entry).outputs[0]))

        for mode in ACTING_MODES:
            self.stored_space = add(
                f"{mode}/preprocess", self.before_memory, codec.input_space, mode=mode
            )
        add("reward", self.reward_steps, unbounded(()), mode="collect")
        network_space = add("network_input", self.after_memory, self.stored_space)
        if trainable := [v.path for v in builder.graph.variables.values() if v.trainable]:
            raise BuildError(f'{trainable[0]} would never be trained; move its layer to "network"')

        self.online: Any = self.assemble(network_space, codec.branches).clone()
        self.target: Any = self.online.clone()
        builder.adopt(self, "")
        real: Any = codec.branches.real
        mask = Box(real, real, dtype=real.dtype)
        for mode in ACTING_MODES:
            add(f"{mode}/act", self.act, self.stored_space, mask, mode=mode)
        _, states = builder.graph.entry_points["collect/act"].outputs
        if states and not keeps_episode_state(self.network or []):
            raise BuildError("a layer has an EpisodeState, but its keeps_episode_state is not True")
        for name, more in self.questions().items():
            add(name, functools.partial(self._ask, name), self.stored_space, *more)
        update = EntryPoint(self.update, (self._batch_spaces(codec, mask),), "learn")
        builder.add("update", update)
        builder.graph.entry_points["update_with_values"] = dataclasses.replace(
            update, function=self.update_with_values
        )
        builder.add("initialize", EntryPoint(lambda: copy_variables(self.online, self.target), ()))
        return builder.graph

    def _ask(self, question: str, observation: Tree, *more: Tensor) -> Tree:
        return getattr(self, question)(self.after_memory(observation), *more)

    def _batch_spaces(self, codec: Codec, mask: AnySpace) -> Batch:
        number = unbounded(())
        outcome = Outcome(number, number, self.stored_space, mask)
        batch = Batch(
            self.stored_space, MultiDiscrete(codec.branches.sizes), outcome, number, mask=mask
        )
        if self.imitation() is None:
            return batch
        first = outcome if self.n_step > 1 else None
        return batch._replace(first_outcome=first, demonstrated=number, margin=number)
