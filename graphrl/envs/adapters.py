"""Stepping a group of environments, so that an automatic reset never passes for a real step."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from graphrl.envs.replaying import MAX_RECORDED_STEPS, Recording
from graphrl.spaces.codec import (
    ALL_ROWS,
    MASK_KEY,
    Codec,
    Info,
    Observed,
    Step,
    replace_rows,
    take_rows,
)


class Environments:
    """`count` environments that take encoded actions, and start a new episode when one ends."""

    count: int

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

    def __init__(self, envs: Sequence[Any], codec: Codec) -> None:
        self.envs, self.codec, self.count = envs, codec, len(envs)
        self._steps = [env.step for env in envs]
        self._recordings = [Recording(None, None, []) for _ in envs]

    def _start(self, rows: Sequence[int], seed: int | None) -> Observed:
        starts = []
        for row in rows:
            own_seed = None if seed is None else seed + row
            self._recordings[row] = Recording.before_reset(self.envs[row], own_seed)
            starts.append(self.envs[row].reset(seed=own_seed))
        return self.codec.encode([start[0] for start in starts], [start[1] for start in starts])

    def reset(self, seed: int) -> Observed:
        self._latest = self._start(range(self.count), seed)
        return self._latest

    def step(self, actions: np.ndarray) -> Step:
        codec = self.codec
        results = list(map(operator.call, self._steps, codec.decode_actions(actions)))
        for row, action in enumerate(actions.tolist()):
            if len(taken := self._recordings[row].actions) < MAX_RECORDED_STEPS:
                taken.append(action)
        # Encoding copies, which must come before a reset can reuse an environment's array.
        step = codec.encode_step(results)
        self._latest = step.following
        if not step.ended:
            return step
        restarted, first = np.array(step.ended), self._start(step.ended, None)
        self._latest = Observed(
            replace_rows(step.following.observation, restarted, first.observation), None
        )
        return step._replace(restarted=restarted, first=first)

    def get_state(self) -> dict[str, Any]:
        recordings = [recording.get_state() for recording in self._recordings]
        return {"recordings": recordings, "observation": self._latest.observation}

    def set_state(self, state: dict[str, Any] | None) -> bool:
        if state is None or len(state["recordings"]) != self.count:
            return False
        self._recordings = list(map(Recording.from_state, state["recordings"]))
        self._latest = Observed(state["observation"], None)
        for row, (env, recording) in enumerate(zip(self.envs, self._recordings, strict=True)):
            seen = recording.replay(env, self.codec)
            if seen is None or not self.codec.is_same(
                take_rows(self._latest, slice(row, row + 1)), seen
            ):
                return False
        return True


class Vectorized(Environments):
    """A Gymnasium vector environment, in any of its three autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any], codec: Codec) -> None:
        self.env, self.codec, self.count = env, codec, env.num_envs
        # Vector environments of one class can share their metadata, so the attribute comes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._resetting: np.ndarray | None = None

    def _encode(self, observations: Any, info: Info) -> Observed:
        rows = range(self.count)
        infos = [_info_of(info, row) for row in rows] if MASK_KEY in info else [{}] * self.count
        return self.codec.encode(observations, infos)

    def reset(self, seed: int) -> Observed:
        self._resetting = None
        return self._encode(*self.env.reset(seed=seed))

    def step(self, actions: np.ndarray) -> Step:
        batch = self.codec.branches.decode_batch(actions)
        observations, reward, terminated, truncated, info = self.env.step(batch)
        reward, terminated = self.codec.encode_rewards(reward), np.array(terminated, bool)
        done = terminated | truncated
        if self.mode is AutoresetMode.NEXT_STEP:
            resetting, self._resetting = self._resetting, done if np.count_nonzero(done) else None
            if resetting is not None:
                rows, restarted = np.flatnonzero(~resetting), np.flatnonzero(resetting)
                seen = self._encode(observations, info)
                following, first = take_rows(seen, rows), take_rows(seen, restarted)
                ended = np.flatnonzero(done[rows]).tolist()
                return Step(
                    rows, following, reward[rows], terminated[rows], ended, restarted, first
                )
        restarted = done.nonzero()[0]
        ended = restarted.tolist()
        step = Step(ALL_ROWS, self._encode(observations, info), reward, terminated, ended)
        if not ended or self.mode is AutoresetMode.NEXT_STEP:
            return step
        if self.mode is AutoresetMode.DISABLED:
            observations, info = self.env.reset(options={"reset_mask": done})
        else:
            finals = [info["final_obs"][row] for row in ended]
            infos = [_info_of(info.get("final_info", {}), row) for row in ended]
            last = self.codec.encode(finals, infos)
            step = step._replace(following=self.codec.replace_rows(step.following, restarted, last))
        first = take_rows(self._encode(observations, info), restarted)
        return step._replace(restarted=restarted, first=first)


def _info_of(info: Info, row: int) -> Info:
    """One environment's share of a vector environment's info, as far as agents read it."""

    def entry(value: Any) -> Any:
        if not isinstance(value, dict):
            return value[row]
        return {key: entry(child) for key, child in value.items() if f"_{key}" in value}

    if MASK_KEY not in info or (f"_{MASK_KEY}" in info and not info[f"_{MASK_KEY}"][row]):
        return {}
    return {MASK_KEY: entry(info[MASK_KEY])}
