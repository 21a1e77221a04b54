"""Stepping a group of environments, so that an automatic reset never passes for a real step."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphrl.envs.blaming import blame, checked_reset, refuse_old_gym
from graphrl.envs.layers import AnyEnv
from graphrl.envs.replaying import Recorder, Recording, attribute_checksums, mention_unrestored
from graphrl.envs.scores import Ending, find_recorder
from graphrl.errors import DataError
from graphrl.spaces.codec import Codec, Info, Observed, Step, replace_rows, take_rows

_step_method = operator.attrgetter("step")


class Environments:
    """`count` environments that take encoded actions, and start a new episode when one ends."""

    codec: Codec
    count: int
    envs: Sequence[AnyEnv] = ()
    """The objects behind them."""

    def widen(self, count: int) -> None:
        """Run so many copies from the next reset on, if more copies cost next to nothing."""

    def refresh(self) -> None:
        """Take up settings of the environment that have been changed from outside."""

    def reset(self, seed: int) -> Observed:
        """Start an episode in each."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> Step:
        """Take one action in each."""
        raise NotImplementedError

    def get_state(self) -> dict[str, Any] | None:
        """What it takes to come back to the running episodes, if that is possible."""
        return None

    def set_state(self, state: dict[str, Any] | None) -> bool:
        """Try to come back to those episodes, and say whether that worked."""
        return False


class EnvList(Environments):
    """Plain environments, stepped one after another."""

    first_row = 0
    """Where these stand in a larger group, which decides their seeds and their names in errors."""

    def __init__(self, envs: Sequence[AnyEnv], codec: Codec) -> None:
        self.envs, self.codec, self.count = list(envs), codec, len(envs)
        self._scorers = list(map(find_recorder, envs))

    def _start(
        self, rows: Sequence[int], seed: int | None
    ) -> tuple[list[Recording], Observed, list[Info]]:
        recordings, observations, infos = [], [], []
        for row in rows:
            env, own_seed = self.envs[row], None if seed is None else seed + self.first_row + row
            recordings.append(Recording.before_reset(env, own_seed))
            observation, info = checked_reset(env, own_seed)
            observations.append(observation)
            infos.append(info)
        try:
            return recordings, self.codec.encode(observations, infos), infos
        except DataError as error:
            starts = dict(zip(rows, zip(observations, infos, strict=True), strict=True))

            def encode_row(row: int) -> None:
                if row in starts:
                    self.codec.encode([starts[row][0]], [starts[row][1]])

            raise blame(error, self.envs, encode_row, "after a reset, ", self.first_row) from None

    def reset(self, seed: int) -> Observed:
        recordings, self._latest, _ = self._start(rows := range(self.count), seed)
        self._recorder = Recorder(recordings, self._latest)
        self._recorder.begin(rows, recordings, self._latest)
        return self._latest

    def step(self, actions: np.ndarray) -> Step:
        codec, results = self.codec, None
        try:
            methods = map(_step_method, self.envs)
            results = list(map(operator.call, methods, codec.decode_actions(actions)))
            # Encoding copies, which must come before a reset can reuse an environment's array.
            step = codec.encode_step(results)
        except ValueError as error:
            refuse_old_gym(self.envs[0], error)
            if results is None or not isinstance(error, DataError):
                raise
            raise blame(
                error, self.envs, lambda row: codec.encode_step([results[row]]), "", self.first_row
            ) from None
        self._recorder.add(actions, step)
        self._latest = step.following
        return self._restart(step, results) if step.ended else step

    def _restart(self, step: Step, results: list[tuple[Any, ...]]) -> Step:
        rows, scorers = step.ended, self._scorers
        endings = {
            row: Ending.of(results[row][-1], scorers[row])
            for row in rows
            if results[row][-1] or scorers[row] is not None
        }
        recordings, first, infos = self._start(rows, None)
        self._recorder.begin(rows, recordings, first)
        scores: dict[int, float | None] = dict.fromkeys(rows)
        for row, ending in endings.items():
            scores[row] = ending.score
            if ending.goes_on(infos[rows.index(row)], scorers[row]):
                del scores[row]
        restarted = np.array(rows)
        if len(rows) == self.count:
            self._latest = first
        else:
            latest = replace_rows(step.following.observation, restarted, first.observation)
            self._latest = Observed(latest, None)
        last_infos = {row: ending.info for row, ending in endings.items()}
        return Step(*step[:5], restarted, first, scores, last_infos, step.agent_rewards)

    def get_state(self) -> dict[str, Any]:
        return {
            "recordings": self._recorder.get_state(),
            "observation": self._latest.observation,
            "traits": attribute_checksums(self.envs),
        }

    def set_state(self, state: dict[str, Any] | None) -> bool:
        if state is None or len(state.get("recordings", ())) != self.count:
            return False
        recordings = list(map(Recording.from_state, state["recordings"]))
        self._latest = Observed(state["observation"], None)
        for row, (env, recording) in enumerate(zip(self.envs, recordings, strict=True)):
            observed = recording.replay(env, self.codec)
            if observed is None or not self.codec.is_same(
                take_rows(self._latest, slice(row, row + 1)), observed
            ):
                return False
        self._recorder = Recorder(recordings, self._latest)
        mention_unrestored(state.get("traits", {}), attribute_checksums(self.envs))
        return True
