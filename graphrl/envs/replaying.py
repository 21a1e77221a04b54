"""Bringing an environment back to the middle of an episode, by playing that episode again."""

import random
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics
from gymnasium.wrappers.utils import RunningMeanStd

from graphrl import tree
from graphrl.envs.layers import AnyEnv, all_layers
from graphrl.notices import notice
from graphrl.spaces.codec import Codec, Observed, Step
from graphrl.tree import Tree

MAX_RECORDED_STEPS = 100_000
_PENDING_STEPS, _PENDING_BYTES = 256, 2**22
_PASSIVE_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics)
_LARGEST_ATTRIBUTE = 4096


def _generator(env: AnyEnv) -> np.random.Generator | None:
    generator = getattr(getattr(env, "unwrapped", env), "np_random", None)
    return generator if isinstance(generator, np.random.Generator) else None


def _checksum(observations: Tree, row: int) -> int:
    if isinstance(observations, np.ndarray):
        return zlib.crc32(observations[row].tobytes())
    return zlib.crc32(b"".join(leaf[row].tobytes() for leaf in tree.leaves(observations)))


@dataclass
class Recording:
    """How one episode began, the actions since, and checksums of all that it has shown."""

    seed: int | None
    generator: Mapping[str, Any] | None
    actions: list[list[float]] = field(default_factory=list)
    first: int | None = None
    """Of the first observation. Checkpoints from release 0.1.0 have no checksums."""
    checksums: list[int] = field(default_factory=list)
    """Of the rewards, and of each leaf of the later observations."""

    @classmethod
    def before_reset(cls, env: AnyEnv, seed: int | None) -> "Recording":
        """The recording of the episode that `env.reset(seed=seed)` is about to start."""
        generator = _generator(env) if seed is None else None
        return cls(seed, None if generator is None else generator.bit_generator.state)

    def extend(self, actions: np.ndarray, shown: Sequence[np.ndarray]) -> None:
        """Add some steps. All arrays have a time axis."""
        if len(actions) and len(self.actions) < MAX_RECORDED_STEPS:
            self.actions += actions.tolist()
            pairs = zip(shown, self.checksums or [0] * len(shown), strict=True)
            self.checksums = [zlib.crc32(values.tobytes(), so_far) for values, so_far in pairs]

    def get_state(self) -> dict[str, Any]:
        """The recording as a checkpoint holds it."""
        return vars(self) | {"actions": np.array(self.actions)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Recording":
        """The inverse of `get_state`."""
        return cls(**state | {"actions": state["actions"].tolist()})

    def _rewind(self, env: AnyEnv) -> bool:
        if self.generator is None:
            return True
        if _generator(env) is None:
            env.reset(seed=0)  # Some make their generator only when they are first reset.
        generator = _generator(env)
        if generator is None:
            return False
        if type(generator.bit_generator).__name__ != self.generator["bit_generator"]:
            return False
        generator.bit_generator.state = self.generator
        return True

    def replay(self, env: AnyEnv, codec: Codec) -> Observed | None:
        """What the environment shows at the end, or None if it went another way."""
        if len(self.actions) >= MAX_RECORDED_STEPS or not self._rewind(env):
            return None
        observation, info = env.reset(seed=self.seed)
        observed = codec.encode([observation], [info])
        again = Recording(self.seed, self.generator, first=_checksum(observed.observation, 0))
        if self.first not in (None, again.first):
            return None
        branches = codec.branches
        for action in np.array(self.actions, branches.dtype).reshape(-1, 1, branches.width):
            if observed.mask is not None and not branches.are_legal(action, observed.mask).all():
                return None
            step = codec.encode_step([env.step(codec.decode_actions(action)[0])])
            if step.ended:
                return None
            observed = step.following
            again.extend(action, [step.reward, *tree.leaves(observed.observation)])
        if self.first is not None and self.checksums != again.checksums:
            return None
        self.first, self.checksums = again.first, again.checksums
        return observed


class Recorder:
    """Records the running episodes of a group. It works in batches, to spare the single step."""

    def __init__(self, recordings: list[Recording], latest: Observed) -> None:
        self._recordings, self._starts = recordings, [0] * len(recordings)
        self._pending: list[tuple[np.ndarray, np.ndarray, Tree]] = []
        size = sum(leaf.nbytes for leaf in tree.leaves(latest.observation))
        self._most_pending = min(_PENDING_STEPS, _PENDING_BYTES // max(1, size))

    def begin(self, rows: Sequence[int], recordings: list[Recording], first: Observed) -> None:
        """Start new episodes in some rows."""
        for position, (row, recording) in enumerate(zip(rows, recordings, strict=True)):
            recording.first = _checksum(first.observation, position)
            self._recordings[row], self._starts[row] = recording, len(self._pending)

    def add(self, actions: np.ndarray, step: Step) -> None:
        """Add a step of all environments."""
        self._pending.append((actions.copy(), step.reward, step.following.observation))
        if len(self._pending) >= self._most_pending:
            self._catch_up()

    def _catch_up(self) -> None:
        if needed := self._pending[(earliest := min(self._starts)) :]:
            actions, *shown = tree.leaves(tree.stack(needed))
            for row, recording in enumerate(self._recordings):
                own = slice(self._starts[row] - earliest, None), row
                recording.extend(actions[own], [values[own] for values in shown])
        self._pending, self._starts = [], [0] * len(self._starts)

    def get_state(self) -> list[dict[str, Any]]:
        """The recordings as a checkpoint holds them."""
        self._catch_up()
        return [recording.get_state() for recording in self._recordings]


def attribute_checksums(
    envs: Sequence[AnyEnv], so_far: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Checksums of the numbers, statistics and generators that environments hold, by attribute.

    They can outlive an episode, so a replay may show the same steps and still not restore them.
    `so_far` are those of the rows before these.
    """
    found = dict(so_far or {})
    for layer in all_layers(envs):
        if not isinstance(layer, _PASSIVE_WRAPPERS):
            for name, value in getattr(layer, "__dict__", {}).items():
                if name != "_np_random_seed" and (content := _content(value)) is not None:
                    key = f"{type(layer).__name__}.{name}"
                    found[key] = zlib.crc32(content, found.get(key, 0))
    return found


def mention_unrestored(then: Mapping[str, int], now: Mapping[str, int]) -> None:
    """Say what a replay has not restored."""
    if lost := [key for key, checksum in then.items() if now.get(key) != checksum]:
        problem = f"the episodes replay, but that does not bring back {', '.join(lost[:3])}"
        notice(f"{problem}; where that matters, the run is not exact")


def _content(value: object) -> bytes | None:
    match value:
        case int() | float() | np.number():
            return repr(value).encode()
        case np.ndarray() if value.size <= _LARGEST_ATTRIBUTE and not value.dtype.hasobject:
            return value.tobytes()
        case np.random.Generator():
            return repr(value.bit_generator.state).encode()
        case np.random.RandomState():
            return repr(value.get_state(legacy=False)).encode()
        case random.Random() if not isinstance(value, random.SystemRandom):
            return repr(value.getstate()).encode()
        case RunningMeanStd():
            return b"".join(np.asarray(x).tobytes() for x in (value.mean, value.var, value.count))
    return None
