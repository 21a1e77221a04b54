"""Running many jobs at once, with one progress display."""

import concurrent.futures
import contextlib
import math
import os
import sys
from collections.abc import Iterable, Iterator

import psutil
from tqdm import tqdm

from graphrl.algorithms import Execution
from graphrl.errors import GraphRLError
from graphrl.execution.ray_cluster import connected
from graphrl.experiments.cluster import Cluster
from graphrl.experiments.jobs import Job
from graphrl.experiments.processes import Failure, Processes, Workspace
from graphrl.notices import PREFIX, seconds_between_bars
from graphrl.runs.metrics import logged_steps
from graphrl.runs.signals import StopOnSignals

_POLL_SECONDS = 0.25
_BAR = "{l_bar}{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}{postfix}]"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Interrupted(BaseException):
    """Leaves the scheduler's block, at whose end the signal acts."""


class Scheduler:
    """Workers for jobs, inside `with`. At a signal, the runs that are under way save and end."""

    def __init__(self, execution: Execution, workers: int | None, progress: bool) -> None:
        if workers is not None and workers < 1:
            raise GraphRLError(f"--workers must be at least 1, got {workers}")
        self._execution, self._workers, self._progress = execution, workers, progress
        self._is_interrupted = self._has_told_of_memory = False
        self._pool: Processes | Cluster

    def __enter__(self) -> "Scheduler":
        execution = self._execution
        with contextlib.ExitStack() as stack:
            # A run with samplers spreads over the cores, or over the cluster, by itself.
            if execution.address is None or execution.samplers:
                self._size = self._workers or (1 if execution.samplers else _cores())
                self._room: float = psutil.virtual_memory().available
                self._pool = Processes(self._size, Workspace.here())
            else:
                stack.enter_context(connected(execution.address, 0))
                self._pool = Cluster(Workspace.here())
                self._size, self._room = self._workers or self._pool.size, math.inf
            stack.enter_context(StopOnSignals(self))
            stack.callback(self._pool.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def interrupt(self) -> None:
        """Start no more jobs."""
        self._is_interrupted = True

    def _fits(self, job: Job, running: Iterable[Job]) -> bool:
        """Whether there is memory for one more. A run alone is checked when its agent is built."""
        others = [other.memory for other in running]
        if not others or job.memory + sum(others) <= self._room:
            return True
        if not self._has_told_of_memory:
            self._has_told_of_memory = True
            need = (
                f"a run needs {job.memory / 1e9:,.1f} GB, and {self._room / 1e9:,.1f} GB are free"
            )
            tqdm.write(f"{PREFIX}{need}; running {len(others)} at a time", sys.stderr)
        return False

    def run(self, jobs: Iterable[Job], count: int, done: int = 0) -> Iterator[tuple[Job, Failure]]:
        """Yield jobs as they end, up to `count` with those `done`. Each is drawn when it is due."""
        running: dict[concurrent.futures.Future[Failure], Job] = {}
        waiting, job = iter(jobs), None
        shown = self._progress and done < count
        with tqdm(
            total=count,
            initial=done,
            disable=not shown,
            bar_format=_BAR,
            smoothing=0,
            miniters=0,
            mininterval=seconds_between_bars(),
        ) as bar:
            while not self._is_interrupted:
                while len(running) < self._size and (job := job or next(waiting, None)):
                    if not self._fits(job, running.values()):
                        break
                    running[self._pool.submit(job)], job = job, None
                if not running:
                    return
                ended, _ = concurrent.futures.wait(running, _POLL_SECONDS, "FIRST_COMPLETED")
                for future in [] if self._is_interrupted else ended:
                    error, done = future.exception(), done + 1
                    failure = future.result() if error is None else str(error)
                    if failure is not None:
                        tqdm.write(
                            f"{PREFIX}{running[future].folder} failed: {failure}", sys.stderr
                        )
                    yield running.pop(future), failure
                if shown and (now := done + sum(map(_share_done, running.values()))) != bar.n:
                    bar.set_postfix_str(f"{len(running)} running", refresh=False)
                    bar.update(min(now, count) - bar.n)
        raise _Interrupted


def _share_done(job: Job) -> float:
    return min(1, logged_steps(job.folder) / max(1, job.spec["run"]["steps"]))
