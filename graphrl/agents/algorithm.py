"""The root component of an agent: what all algorithms share."""

import dataclasses
import functools
from typing import Any, ClassVar, Literal

from graphrl import ops
from graphrl.agents.run import Run
from graphrl.agents.scale import Execution
from graphrl.components import Adam, DQfD, Exploration, Layer, Optimizer, Sequential
from graphrl.components.fields import Fraction
from graphrl.components.layers.containers import keeps_episode_state, split_at_memory
from graphrl.components.memories.records import Batch
from graphrl.components.values.base import Metrics
from graphrl.errors import BuildError, SpecError
from graphrl.graph import (
    Builder,
    Component,
    EntryPoint,
    Graph,
    Mode,
    Variable,
    building,
    graph_fn,
    mode,
    with_episode_state,
)
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box, Branches, tree_space, unbounded
from graphrl.spaces.codec import Codec
from graphrl.tree import Tree, map_leaves

ACTING_MODES: tuple[Mode, ...] = ("collect", "evaluate")


class Algorithm(Component, type=None):
    """Preprocesses observations, chooses actions and minimises a loss.

    A new algorithm subclasses `OffPolicy` or `OnPolicy`, and defines `assemble`, `choose` and
    `loss`, or those of them that differ. What it assembles becomes `self.online`.
    """

    for_teams: ClassVar[bool] = False

    discount: Fraction = 0.99
    """The factor on each later step's reward."""
    preprocessors: list[Layer] = []
    """Applied to each observation, in order."""
    reward_preprocessors: list[Layer] = []
    """Applied to the rewards that are learned from. Reported returns stay the environment's."""
    network: list[Layer] | None = None
    """The hidden layers; by default chosen for the observations. The output layer is added."""
    optimizer: Optimizer = Adam(max_grad_norm=10)
    """Trains the online network."""
    act_on: Literal["auto", "host", "backend"] = "auto"
    """Where actions are computed. "auto" takes NumPy on the host unless the network is large."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the backend computes. "auto" takes a GPU for a large network, if there is one."""
    execution: Execution = Execution()
    """Samplers on Ray, and data-parallel updates."""
    run: Run = Run()
    """The environment, length and seed of a run."""

    def observation_steps(self) -> list[Layer]:
        """The preprocessors, as they apply to the encoded observation."""
        return self.preprocessors

    def questions(self) -> dict[str, tuple[AnySpace, ...]]:
        """The methods that users can ask of an observation, with their further arguments."""
        return {}

    def imitation(self) -> DQfD | None:
        """How demonstrations are learned from, if they are."""
        return None

    def exploring(self) -> tuple[int, Exploration | None]:
        """How many steps are uniformly random, and what varies the actions after them."""
        return 0, None

    def bystander(self) -> Any:
        """A network that acting does not need, but runs if it has statistics or a state to keep."""
        return None

    def copies(self) -> list[Variable]:
        """The variables that only follow others, as those of a target network do."""
        return []

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        """Return what `optimizer` trains, for observations from `space`."""
        raise NotImplementedError

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """Encoded actions for preprocessed observations. `graph.mode()` tells their purpose."""
        raise NotImplementedError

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
            if batch.weight is not None and signals.ndim != 2:
                raise BuildError(
                    f"the errors that loss returns must be [B, any], not {signals.ndim}-dimensional"
                )
            self.metric_names = [name for name, x in values.items() if not x.ndim]
        metrics = ops.stack([values[name] for name in self.metric_names])
        return metrics, None if batch.weight is None else signals

    @graph_fn
    def update_with_values(self, batch: Batch) -> tuple[Metrics, Tensor]:
        """One update, from stored observations."""
        if self.after_memory.layers:
            batch = batch.map_observations(self.after_memory)
        values, signals = self.optimize(batch)
        self.after_update()
        if building():
            trained = set(self.variables()) - set(self.copies())
            self.packs = dict.fromkeys(
                v.pack for v in self.variables() if v.pack and v in trained
            ).keys()
        # A loss is taken before the step, so it cannot show that the step itself went wrong.
        norms = [ops.norm(pack.value) for pack in self.packs]
        norm = norms[0] if len(norms) == 1 else ops.norm(ops.stack(norms))
        return values | {"weight_norm": norm}, signals

    def after_update(self) -> None:
        """What follows the optimizers' steps."""

    @graph_fn
    def act(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """Encoded actions, for observations as they are stored."""
        if self.after_memory.layers:
            observation = self.after_memory(observation)
        actions = self.choose(observation, mask)
        if building() and self.bystander() is not None:
            self.bystander()(observation)
            counts = not all(variable.trainable for variable in self.bystander().variables())
            self.runs_bystander = counts or self.is_recurrent()
        elif self.runs_bystander:
            self.bystander()(observation)
        if self.explorer is None or mode() != "collect":
            return actions
        return self.explorer.perturb(actions)

    def build(self, codec: Codec, seed: int) -> Graph:
        """Create the sub-components and variables for these spaces, and all entry points."""
        self.refuse_episode_state("reward_preprocessors")
        early, late = split_at_memory(self.observation_steps())
        self.before_memory, self.after_memory = Sequential(layers=early), Sequential(layers=late)
        self.reward_steps = Sequential(layers=self.reward_preprocessors)
        builder, branches = Builder(self, seed), codec.branches

        def add(name: str, function: Any, *inputs: Tree, mode: Mode = "evaluate") -> Any:
            """Add an entry point whose first argument and last result is the episode state."""
            entry = EntryPoint(
                lambda state, *a: with_episode_state(state, function, *a), ({}, *inputs), mode
            )
            return tree_space(map_leaves(lambda x: x.space, builder.add(name, entry).outputs[0]))

        for how in ACTING_MODES:
            self.stored_space = add(
                f"{how}/preprocess", self.before_memory, codec.input_space, mode=how
            )
        add("reward", self.reward_steps, unbounded(()), mode="collect")
        network_space = add("network_input", self.after_memory, self.stored_space)
        if trainable := [v.path for v in builder.graph.variables.values() if v.trainable]:
            raise BuildError(f'{trainable[0]} would never be trained; move its layer to "network"')

        self.explorer, self.runs_bystander = self.exploring()[1], False
        self.compose(network_space, branches)
        if self.explorer is not None:
            self.explorer.prepare(branches)
        builder.adopt(self, "")
        real: Any = branches.real
        mask = Box(real, real, dtype=real.dtype) if real.size else None
        for how in ACTING_MODES:
            add(f"{how}/act", self.act, self.stored_space, mask, mode=how)
        _, states = builder.graph.entry_points["evaluate/act"].outputs
        if states and not self.is_recurrent():
            raise BuildError("a layer has an EpisodeState, but its keeps_episode_state is not True")
        for name, more in self.questions().items():
            add(name, functools.partial(self._ask, name), self.stored_space, *more)
        batch = Batch(self.stored_space, branches.encoded_space, None, mask=mask)  # type: ignore[arg-type]
        self.build_learning(builder, batch)
        return builder.graph

    def compose(self, space: AnySpace, branches: Branches) -> None:
        """Make the parts that are trained."""
        self.online: Any = self.assemble(space, branches).clone()

    def build_learning(self, builder: Builder, batch: Batch) -> None:
        """Add the entry points of learning. `batch` holds the spaces of the samples."""
        update = builder.add("update", EntryPoint(self.update, (batch,), "learn"))
        builder.graph.entry_points["update_with_values"] = dataclasses.replace(
            update, function=self.update_with_values
        )

    def is_recurrent(self) -> bool:
        """Whether the network's output depends on earlier steps."""
        return keeps_episode_state(self.network or [])

    def refuse_episode_state(self, field: str) -> None:
        """Refuse layers in that field that depend on earlier steps."""
        if keeps_episode_state(getattr(self, field)):
            raise SpecError('cannot depend on earlier steps, as "network" can', (field,))

    def _ask(self, question: str, observation: Tree, *more: Tensor) -> Tree:
        return getattr(self, question)(self.after_memory(observation), *more)
