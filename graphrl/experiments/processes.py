"""Worker processes on this machine, each of which takes one job after another.

They are not those of `multiprocessing`, which would run the user's script again in each, and whose
pools lose all their jobs with one process.
"""

import contextlib
import gc
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, NamedTuple, cast

from tqdm import tqdm

from graphrl.agents import Agent
from graphrl.errors import GraphRLError
from graphrl.execution.threads import Variables
from graphrl.experiments.jobs import Job
from graphrl.notices import PREFIX

_COMMAND = "-P", "-c", "from graphrl.experiments.processes import serve; serve()"
_FLUSH_SECONDS = 1

Failure = str | None
"""What went wrong with a job, if anything did."""


def _attempt(message: bytes, reusable: list[Agent]) -> Failure:
    try:
        pickle.loads(message).run(reusable)
    except GraphRLError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def serve() -> None:
    """A worker: jobs come from its input, and their failures go to its output."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # For what the user's code prints.
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    reusable: list[Agent] = []

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(requests))
        finally:  # The input ends with the parent, however that dies.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    try:
        for number in itertools.count():
            failure = _attempt(messages.get(), reusable)
            sys.stdout.flush()
            replies.write(pickle.dumps(failure))
            gc.collect()  # The agent's memory must be gone before the next one is made.
            if not number:
                gc.freeze()  # Later collections need not go through all that was imported.
    except SystemExit as stop:  # Python's own exit would wait for the input that `listen` holds.
        os._exit(stop.code if isinstance(stop.code, int) else 1)


class Workspace(NamedTuple):
    """Where the process that hands out the jobs finds its files and modules."""

    folder: str
    path: tuple[str, ...]

    @classmethod
    def here(cls) -> "Workspace":
        """This process's."""
        return cls(os.getcwd(), tuple(map(os.path.abspath, sys.path)))


class _Process:
    def __init__(self, workspace: Workspace, variables: Variables, printed: set[str]) -> None:
        self.variables = variables
        merged = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(workspace.path)}
        self.process = subprocess.Popen(
            [sys.executable, *_COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=workspace.folder,
            env={name: value for name, value in merged.items() if value is not None},
            process_group=0,  # So it gets Ctrl-C once, from its parent.
        )
        pipes = self.process.stdin, self.process.stdout, self.process.stderr
        self._requests, self._replies, self._output = cast(tuple[IO[bytes], ...], pipes)
        self._relay = threading.Thread(target=self._relay_output, args=[printed], daemon=True)
        self._relay.start()

    def _relay_output(self, printed: set[str]) -> None:
        """Print the worker's output above the progress bar, and graphrl's own notes only once."""
        with self._output:
            for line in (raw.decode(errors="replace").rstrip() for raw in self._output):
                if line not in printed:
                    printed.update([line] if line.startswith(PREFIX) else [])
                    with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
                        tqdm.write(line, sys.stderr)

    def run(self, job: Job) -> Failure:
        try:
            self._requests.write(pickle.dumps(pickle.dumps(job)))
            self._requests.flush()
            return pickle.load(self._replies)
        except (EOFError, BrokenPipeError):
            status = self.process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return f"its process died ({cause})"

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self.process.wait()
        self._relay.join(_FLUSH_SECONDS)
        self._replies.close()


class Processes:
    """Up to `size` workers, which start when they are needed. One that dies is replaced."""

    def __init__(self, size: int, workspace: Workspace) -> None:
        self._workspace, self._threads = workspace, ThreadPoolExecutor(size)
        self._idle: list[_Process] = []
        self._busy: dict[Future[Failure], _Process] = {}
        self._printed: set[str] = set()

    def submit(self, job: Job) -> Future[Failure]:
        """Start a job. The caller sees to it that no more than `size` run at once."""
        self._idle += [self._busy.pop(future) for future in list(self._busy) if future.done()]
        worker = self._idle.pop() if self._idle else None
        if worker and (worker.variables != job.variables or worker.process.poll() is not None):
            worker.close()
            worker = None
        worker = worker or _Process(self._workspace, job.variables, self._printed)
        self._busy[future := self._threads.submit(worker.run, job)] = worker
        return future

    def close(self) -> None:
        """End the workers. Runs that are under way save first, unless this is interrupted too."""
        running = [worker.process for future, worker in self._busy.items() if not future.done()]
        try:
            for process in running:
                process.terminate()
            self._threads.shutdown()
        finally:
            for process in running:
                process.kill()
            for worker in [*self._idle, *self._busy.values()]:
                worker.close()
