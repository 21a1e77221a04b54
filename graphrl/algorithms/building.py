"""Building an algorithm for some spaces: a dry run of the whole way from acting to updating."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from graphrl.algorithms.base import Algorithm, Decision, Episodes
from graphrl.components.batches import Batch
from graphrl.components.memories.transitions import use_masks
from graphrl.errors import BuildError
from graphrl.graph import Builder, EntryPoint, Mode, in_mode, with_episode_state
from graphrl.graph.builder import BATCH_SIZE
from graphrl.graph.episodes import States
from graphrl.host import SAMPLING
from graphrl.ops import Tensor
from graphrl.spaces import unbounded
from graphrl.spaces.codec import Codec, Observed
from graphrl.tree import Tree


def build(algorithm: Algorithm, codec: Codec, seed: int) -> Builder:
    """Create the algorithm's parts, variables and entry points. The builder holds the graph."""
    algorithm.compose_preprocessors(codec.branches)
    builder, real = Builder(algorithm, seed), codec.branches.real
    reward = unbounded(algorithm.reward_shape)

    def add(name: str, function: Callable[..., Tree], *inputs: Tree, mode: Mode) -> Tree:
        builder.add(name, EntryPoint(function, inputs, mode))
        return builder.results

    def from_start(layers: Callable[[Tree], Tree]) -> Callable[[Tree], Tree]:
        return lambda observation: with_episode_state({}, layers, observation)

    stored, _ = add(
        "stored", from_start(algorithm.before_memory), codec.input_space, mode="evaluate"
    )
    inputs = add("network_input", algorithm.network_input, stored, mode="evaluate")
    add("reward", algorithm.reward_steps, reward, mode="collect")
    if trainable := [v.path for v in builder.graph.variables.values() if v.trainable]:
        raise BuildError(f'{trainable[0]} would never be trained; move its layer to "network"')
    algorithm.compose(builder.space_of(inputs), codec.branches)
    builder.adopt(algorithm, "")
    if (encoder := algorithm.critic_encoder()) is not None:
        _, states = add("critic_encoder", from_start(encoder), inputs, mode="collect")
        keeps_statistics = bool(builder.graph.entry_points["critic_encoder"].writes)
        algorithm.critic_follows_episodes = keeps_statistics or bool(states)

    # Masks are built in, although most environments turn out to give none.
    observed = Observed(codec.input_space, codec.branches.mask_space())
    for mode in ("evaluate", "collect"):
        episodes = add(f"{mode}/start", algorithm.start, observed, True, mode=mode)
        decision = add(f"{mode}/act", algorithm.act, episodes, mode == "collect", mode=mode)
        algorithm.state_shapes[mode] = _shapes(decision.network_state)
        if algorithm.state_shapes["evaluate"] and not algorithm.is_recurrent():
            raise BuildError("a layer has an EpisodeState, but its keeps_episode_state is not True")
        episodes = episodes._replace(network_state=decision.network_state)
        outcome = reward, unbounded((), bool), observed
        add(f"{mode}/observe", algorithm.observe, episodes, decision, *outcome, mode=mode)
        if mode == "evaluate":
            add(
                "evaluate/sample", functools.partial(_sample, algorithm), episodes, False, mode=mode
            )
    for name, more in algorithm.value_functions().items():
        add(name, functools.partial(_value, algorithm, name), episodes, *more, mode="evaluate")

    batch = add("batch", algorithm.example_batch, mode="learn")
    values, errors = add("learn_with_values", algorithm.learn, batch, mode="learn")
    algorithm.metric_names = [name for name, x in values.items() if not x.ndim]
    algorithm.is_prioritized = isinstance(batch, Batch) and batch.weight is not None
    if algorithm.is_prioritized and getattr(errors, "ndim", 0) != 2:
        got = "None" if errors is None else f"{errors.ndim}-dimensional"
        raise BuildError(f"the errors that loss returns must be [B, any], not {got}")
    entries = builder.graph.entry_points
    entries["learn"] = dataclasses.replace(
        entries["learn_with_values"], function=algorithm.learn_briefly
    )
    algorithm.build_update(builder)
    for scaffold in ("stored", "network_input", "reward", "critic_encoder", "batch", "steps"):
        entries.pop(scaffold, None)
    use_masks(algorithm.steps_memory, real, False)
    builder.release_examples()
    return builder


def _shapes(states: States) -> dict[str, tuple[tuple[int, ...], str]]:
    return {
        path: ((x.shape[0] // BATCH_SIZE, *x.shape[1:]), np.asarray(x).dtype.name)
        for path, x in states.items()
    }


def _sample(algorithm: Algorithm, episodes: Episodes, may_warm_up: bool) -> Decision:
    with in_mode("evaluate", SAMPLING):
        return algorithm.act(episodes, may_warm_up)


def _value(algorithm: Algorithm, name: str, episodes: Episodes, *more: Tensor) -> Tree:
    def value() -> Tree:
        return getattr(algorithm, name)(algorithm.network_input(episodes.observation), *more)

    return with_episode_state(episodes.network_state, value)[0]
