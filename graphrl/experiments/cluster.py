"""Worker processes on the nodes of a Ray cluster."""

import concurrent.futures
import functools

from graphrl.execution.ray_tasks import Tasks
from graphrl.experiments.jobs import Job
from graphrl.experiments.processes import Failure, Processes, Workspace

_POLL_SECONDS = 0.2


@functools.cache
def _own_worker(workspace: Workspace) -> Processes:
    """Ray's processes limit their threads in advance, so each hands its jobs to one of ours."""
    return Processes(1, workspace)


def _on_node(workspace: Workspace, job: Job) -> Failure:
    try:
        future = _own_worker(workspace).submit(job)
        while concurrent.futures.wait([future], _POLL_SECONDS).not_done:
            pass  # Ray can interrupt only between waits.
    except KeyboardInterrupt:
        _own_worker(workspace).close()
        _own_worker.cache_clear()
        raise
    return future.result()


class Cluster:
    """Like `Processes`, with a job for each CPU of the Ray that this process has joined."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._tasks = workspace, Tasks(_on_node)
        self.size = max(1, self._tasks.cpus)

    def submit(self, job: Job) -> concurrent.futures.Future[Failure]:
        """Start a job on a node that has room for it."""
        gpus = int(job.spec["device"] == "cuda")
        return self._tasks.submit(self._workspace, job, memory=job.memory, gpus=gpus)

    def close(self) -> None:
        """Have the runs that are under way save and end."""
        self._tasks.interrupt()
