"""The host's side of a graph: its clocks, counters and random streams."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from graphrl import seeding

Distribution = Literal["uniform", "normal", "gumbel", "double"]
Sampler = Callable[[np.random.Generator, int | tuple[int, ...]], np.ndarray]

SAMPLERS: dict[Distribution, Sampler] = {
    "uniform": lambda rng, size: rng.random(size, np.float32),
    "normal": lambda rng, size: rng.standard_normal(size, np.float32),
    "gumbel": lambda rng, size: rng.gumbel(size=size).astype(np.float32),
    "double": lambda rng, size: rng.random(size),
}


SAMPLING = "sampling"
"""The purpose of an evaluation's draws. Each evaluation seeds them, so they are not saved."""


class Stream(NamedTuple):
    """Draws of one distribution for one purpose.

    A stream gives the same numbers however they are split into calls. So a compiled loop can be fed
    all of its draws at once, and still agrees with a loop that draws step by step.
    """

    purpose: str
    distribution: Distribution

    @property
    def dtype(self) -> str:
        """That of its draws."""
        return "float64" if self.distribution == "double" else "float32"


class _Generators(dict[tuple[str, str], np.random.Generator]):
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def __missing__(self, key: tuple[str, str]) -> np.random.Generator:
        generator = self[key] = seeding.generator(self.seed, "/".join(key))
        return generator


class Host:
    """What a graph can ask of the host while it runs."""

    def __init__(self, seed: int) -> None:
        self.steps = 0
        """The environment steps so far."""
        self.updates = 0
        """The updates so far."""
        self.offline_updates = 0
        """How many of those were made in offline runs."""
        self.counts: dict[str, int] = {}
        """The value of each `Counter`, by path."""
        self.generators = _Generators(seed)
        """By purpose and distribution, so that evaluating does not change what training draws."""

    @property
    def run_steps(self) -> int:
        """What schedules follow. Offline, each update counts as a step."""
        return self.steps + self.offline_updates

    def draw(self, stream: Stream, size: int | tuple[int, ...]) -> np.ndarray:
        """The next numbers of a stream."""
        return SAMPLERS[stream.distribution](self.generators[stream], size)

    def reseed(self, seed: int) -> None:
        """Start all streams and counters anew."""
        self.generators.seed = seed
        self._start(self.generators, seed)
        self.counts.clear()

    def seed_sampling(self, seed: int) -> None:
        """Start an evaluation's streams."""
        self._start([(SAMPLING, distribution) for distribution in SAMPLERS], seed)

    def _start(self, keys: Iterable[tuple[str, str]], seed: int) -> None:
        """Traced functions hold the generators, so those stay."""
        fresh = _Generators(seed)
        for key in keys:
            self.generators[key].bit_generator.state = fresh[key].bit_generator.state

    def get_state(self) -> dict[str, Any]:
        """The counters and random streams."""
        streams = {
            "/".join(key): rng.bit_generator.state
            for key, rng in self.generators.items()
            if key[0] != SAMPLING
        }
        return {"counts": dict(self.counts), "streams": streams}

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.counts.update(state["counts"])
        for name, saved in state["streams"].items():
            purpose, _, distribution = name.rpartition("/")
            self.generators[purpose, distribution].bit_generator.state = saved
