"""Copies of a slow environment, stepped in several processes at once.

Each process holds an `EnvList` with its share of the rows. So the steps and the saved state are
those of one list, and a run does not depend on the number of processes.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.envs.adapters import Environments, EnvList
from graphrl.envs.process import Process
from graphrl.envs.registrations import Registrations
from graphrl.envs.replaying import attribute_checksums, mention_unrestored
from graphrl.errors import SpecError
from graphrl.spaces.codec import ALL_ROWS, Codec, Observed, Step, take_rows
from graphrl.spaces.infos import portable

Opener = Callable[[int], AbstractContextManager[Environments]]
"""Makes so many copies in the process that calls it."""


class _Share:
    """What one process offers. With observations it tells whether any info has held a mask."""

    def __init__(self, envs: EnvList) -> None:
        self.envs, self.get_state, self.set_state = envs, envs.get_state, envs.set_state

    def reset(self, seed: int) -> tuple[Observed, bool]:
        return self.envs.reset(seed), self.envs.codec.masks_come_in_info

    def step(self, actions: np.ndarray) -> tuple[Step, bool]:
        step = self.envs.step(actions)
        if step.infos:
            step = step._replace(infos={row: portable(x) for row, x in step.infos.items()})
        return step, self.envs.codec.masks_come_in_info

    def attribute_checksums(self, so_far: dict[str, int]) -> dict[str, int]:
        return attribute_checksums(self.envs.envs, so_far)


@contextlib.contextmanager
def _open_share(opener: Opener, registrations: Registrations, rows: slice) -> Iterator[_Share]:
    registrations.enter()
    with opener(rows.stop - rows.start) as envs:
        if not isinstance(envs, EnvList) or envs.count != rows.stop - rows.start:
            raise SpecError("cannot share out a vector environment", ("run", "env_processes"))
        envs.first_row = rows.start
        yield _Share(envs)


def _concatenated(parts: Sequence[Any]) -> Any:
    return tree.map_leaves(lambda *leaves: np.concatenate(leaves), *parts)


class Subprocesses(Environments):
    """The processes start with the first call, and anew after any call that did not complete."""

    def __init__(
        self, opener: Opener, registrations: Registrations, codec: Codec, count: int, processes: int
    ) -> None:
        self.codec, self.count = codec, count
        self._opener = functools.partial(_open_share, opener, registrations)
        bounds = [count * number // processes for number in range(processes + 1)]
        self._shares = [slice(a, b) for a, b in itertools.pairwise(bounds) if a < b]
        self._processes: list[Process] = []

    def close(self) -> None:
        """End the processes."""
        while self._processes:
            self._processes.pop().close()

    @contextlib.contextmanager
    def _running(self) -> Iterator[list[Process]]:
        try:
            for rows in self._shares[len(self._processes) :]:
                self._processes.append(Process(functools.partial(self._opener, rows)))
            yield self._processes
        except BaseException:
            self.close()  # Some replies may be unread.
            raise

    def _call(self, method: str, arguments: Callable[[slice], tuple[object, ...]]) -> list[Any]:
        with self._running() as processes:
            for process, rows in zip(processes, self._shares, strict=True):
                process.send(method, *arguments(rows))
            return [process.receive() for process in processes]

    def _observed(self, parts: list[Observed]) -> Observed:
        return _concatenated(self.codec.with_like_masks(parts))

    def _take(self, replies: list[tuple[Any, bool]]) -> list[Any]:
        self.codec.masks_come_in_info |= any(has_masks for _, has_masks in replies)
        return [result for result, _ in replies]

    def reset(self, seed: int) -> Observed:
        return self._observed(self._take(self._call("reset", lambda _: (seed,))))

    def step(self, actions: np.ndarray) -> Step:
        steps: list[Step] = self._take(self._call("step", lambda rows: (actions[rows],)))
        placed = [(rows.start, x) for rows, x in zip(self._shares, steps, strict=True) if x.ended]
        ended = [start + row for start, x in placed for row in x.ended]
        following = self._observed([x.following for x in steps])
        reward, terminated, own = _concatenated(
            [(x.reward, x.terminated, x.agent_rewards) for x in steps]
        )
        step = Step(ALL_ROWS, following, reward, terminated, ended, agent_rewards=own)
        if not ended:
            return step
        return step._replace(
            restarted=np.array(ended),
            first=self._observed([x.first for x in steps if x.first is not None]),
            scores={start + row: y for start, x in placed for row, y in (x.scores or {}).items()},
            infos={start + row: y for start, x in placed for row, y in (x.infos or {}).items()},
        )

    def _attribute_checksums(self) -> dict[str, int]:
        found: dict[str, int] = {}
        with self._running() as processes:
            for process in processes:
                process.send("attribute_checksums", found)
                found = process.receive()
        return found

    def get_state(self) -> dict[str, Any] | None:
        if not self._processes:
            return None
        states = self._call("get_state", lambda _: ())
        return {
            "recordings": [recording for state in states for recording in state["recordings"]],
            "observation": _concatenated([state["observation"] for state in states]),
            "traits": self._attribute_checksums(),
        }

    def set_state(self, state: dict[str, Any] | None) -> bool:
        if state is None or len(state.get("recordings", ())) != self.count:
            return False

        def share(rows: slice) -> tuple[object, ...]:
            observation = take_rows(state["observation"], rows)
            return ({"recordings": state["recordings"][rows], "observation": observation},)

        if not all(self._call("set_state", share)):
            return False
        mention_unrestored(state.get("traits", {}), self._attribute_checksums())
        return True
