"""State that lasts for an episode, and running a graph function over several steps at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphrl import ops
from graphrl.ops import Tensor
from graphrl.tree import Tree

States = dict[str, Tensor]
"""The values of episode states by path. A missing one is zero."""


class Timeline(NamedTuple):
    """What the rows of a batch are: `steps` consecutive time steps, each of as many rows."""

    steps: int = 1
    started: Tensor | None = None
    """[steps, B]: false for padding before an episode's start, during which states stay zero."""
    recalls: Tensor | None = None
    """[steps, B]: true where a step starts from its `recorded` state, not from the step above."""
    recorded: States | None = None
    """The states [steps, B, ...] that were acted from."""


class StatesOfCall:
    """The episode states of one call."""

    def __init__(self, before: States, timeline: Timeline) -> None:
        self.before, self.timeline = before, timeline
        self.after: States = {}


ONE_STEP = Timeline()


def _choose(flags: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` in the flagged rows, else `y`. A team has several rows for each flag."""
    pair = (ops.reshape(state, (flags.shape[0], -1)) for state in (x, y))
    return ops.reshape(ops.where(flags[:, None], *pair), y.shape)


class EpisodeState:
    """A tensor that each environment has its own of, and that is zero when an episode starts."""

    def __init__(self, shape: Sequence[int], dtype: str = "float32") -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self.path = ""

    def run(
        self, step: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], inputs: Tensor
    ) -> Tensor:
        """Apply `state, outputs = step(state, inputs)` to each time step that the rows hold."""
        episodes = ops.active.get().episodes or StatesOfCall({}, ONE_STEP)
        steps, started, recalls, recorded = episodes.timeline
        rows = inputs.shape[0] // steps
        state = episodes.before.get(self.path)
        state = ops.zeros((rows, *self.shape), self.dtype) if state is None else state
        if steps == 1 and started is None and recalls is None:
            episodes.after[self.path], outputs = step(state, inputs)
            return outputs

        def guarded(state: Tensor, item: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
            x, has_started, is_recalled, own = item
            moved, outputs = step(_choose(is_recalled, own, state) if recorded else state, x)
            return moved if started is None else _choose(has_started, moved, state), outputs

        by_step = ops.reshape(inputs, (steps, rows, *inputs.shape[1:]))
        items = by_step, started, recalls, recorded[self.path] if recorded else None
        episodes.after[self.path], outputs = ops.scan(guarded, state, items)
        return ops.reshape(outputs, (steps * rows, *outputs.shape[2:]))


def with_episode_state(
    states: States, function: Callable[..., Tree], *arguments: Any, timeline: Timeline = ONE_STEP
) -> tuple[Tree, States]:
    """Call `function` from these states, which may be empty. Returns the new ones too."""
    frame = ops.active.get()
    outer = frame.episodes
    frame.episodes = episodes = StatesOfCall(states, timeline)
    try:
        return function(*arguments), episodes.after
    finally:
        frame.episodes = outer
