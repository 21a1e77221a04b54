"""The root component of an agent: what all value-based algorithms share."""

from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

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
from graphrl.envs import Environments, EnvSource, open_environments
from graphrl.errors import BuildError, SpecError
from graphrl.graph import Builder, Component, EntryPoint, Graph, Mode, graph_fn, with_episode_state
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches, MultiDiscrete, tree_space, unbounded
from graphrl.spaces.codec import Codec
from graphrl.spec import Spec
from graphrl.tree import Tree, map_leaves

ACTING_MODES: tuple[Mode, ...] = ("collect", "evaluate")


class Run(Spec, type=None):
    """Where and for how long a spec trains, unless the caller says otherwise."""

    env: str | None = None
    """The environment's id."""
    env_options: dict[str, Any] = {}
    """Keyword arguments for making it."""
    num_envs: Annotated[int, Field(gt=0, le=2**16)] = 1
    """How many copies of it run side by side."""
    steps: NonNegativeInt = 100_000
    """Environment steps to train for, summed over the copies."""
    seed: NonNegativeInt = 0
    """The seed of everything random."""

    def changed(self, **changes: Any) -> "Run":
        """These settings with some changed; None leaves one as it is."""
        fields = self.fields()
        if self.env is not None and changes.get("env") not in (None, self.env):
            fields["env_options"] = {}  # They were meant for the other environment.
        return Run(**fields | {name: value for name, value in changes.items() if value is not None})

    def open(
        self, env: EnvSource, codec: Codec, count: int | None
    ) -> AbstractContextManager[Environments]:
        """The given environment, or `count` copies from an id; by default, this run's."""
        if env is not None and not isinstance(env, str):
            return open_environments(env, codec, 1, {})
        run = self.changed(env=env, num_envs=count)
        if run.env is None:
            raise SpecError("there is no environment; set this key or pass one", ("run", "env"))
        return open_environments(run.env, codec, run.num_envs, run.env_options)


class Algorithm(Component, type=None):
    """Learns action values from a replay memory.

    A subclass sets `online` in `assemble`, and defines `q_values` and `loss`.
    """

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
    memory: Memory = Replay()
    """Where steps are kept."""
    exploration: Exploration = EpsilonGreedy()
    """How actions are varied while collecting. With noisy layers, the default epsilon is 0."""
    optimizer: Optimizer = Adam(max_grad_norm=10)
    """Trains the online network."""
    batch_size: Size = 32
    """Samples for each update."""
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
        """What to minimise; then metrics, and errors [B, any] whose sizes sum to a priority."""
        raise NotImplementedError

    def optimize(self, batch: Batch) -> tuple[Metrics, Tensor]:
        """Step the optimizer, and return the metrics and priority signals."""
        return self.optimizer.minimize(lambda: self.loss(batch), self.online)[1]

    @graph_fn
    def update(self, batch: Batch) -> tuple[Metrics, Tensor]:
        """One update, from stored observations."""
        if self.after_memory.layers:
            batch = batch.map_observations(self.after_memory)
        results = self.optimize(batch)
        self.target_sync(self.online, self.target)
        return results

    @graph_fn
    def act(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """The greedy actions [B, K], for observations as they are stored."""
        if self.after_memory.layers:
            observation = self.after_memory(observation)
        return greedy(self.q_values(observation), mask)

    def build(self, codec: Codec, seed: int) -> Graph:
        """Create the sub-components and variables for these spaces, and all entry points."""
        if keeps_episode_state(self.reward_preprocessors):
            raise SpecError("cannot depend on earlier steps", ("reward_preprocessors",))
        early, late = split_at_memory(self.preprocessors)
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
        mask = unbounded(codec.branches.shape, np.bool_)
        for mode in ACTING_MODES:
            add(f"{mode}/act", self.act, self.stored_space, mask, mode=mode)
        for question in (self.q_values, self.return_distribution):
            add(
                question.__name__,
                lambda x, ask=question: ask(self.after_memory(x)),
                self.stored_space,
            )
        builder.add("update", EntryPoint(self.update, (self._batch_spaces(codec, mask),), "learn"))
        builder.add("initialize", EntryPoint(lambda: copy_variables(self.online, self.target), ()))
        return builder.graph

    def _batch_spaces(self, codec: Codec, mask: AnySpace) -> Batch:
        number = unbounded(())
        outcome = Outcome(number, number, self.stored_space, mask)
        batch = Batch(self.stored_space, MultiDiscrete(codec.branches.sizes), outcome, number)
        if self.imitation() is None:
            return batch
        first = outcome if self.n_step > 1 else None
        return batch._replace(mask=mask, first_outcome=first, demonstrated=number, margin=number)
