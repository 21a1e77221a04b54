"""A process that holds some environments, and calls their methods on request.

It is a new interpreter: a fork is not safe beside a framework's threads, and `multiprocessing`
would run the user's script again. It ends when its input closes, so also if its parent is killed.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, Any

import cloudpickle

from graphrl.errors import DataError

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_CLOSING_SECONDS = 5


class Process:
    """The parent's end. Each `send` is followed by one `receive`."""

    def __init__(self, opener: Callable[[], AbstractContextManager[object]]) -> None:
        try:
            self._opener: bytes | None = cloudpickle.dumps(opener)
        except Exception as error:  # Any error may come from an object's own pickling.
            raise DataError(f"the environment cannot go to another process: {error}") from error
        self._child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # On Ctrl-C, the run still needs it to finish a step and save.
        )
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        self._requests, self._replies = self._child.stdin, self._child.stdout

    def send(self, method: str, *arguments: object) -> None:
        """Start a call of a method of what the opener yields."""
        with contextlib.suppress(BrokenPipeError):  # Receiving will tell why.
            _write(self._requests, pickle.dumps((self._opener, method, arguments)))
        self._opener = None

    def receive(self) -> Any:
        """The result of the call. Its error is raised here."""
        try:
            result, error = pickle.load(self._replies)
        except EOFError:
            status = self._child.wait()
            raise DataError(
                f"a process with environments has ended, with status {status}"
            ) from None
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """Close the environments, and end the process even if one of them hangs."""
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
        try:
            self._child.wait(_CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()


def _write(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


def _failure(error: Exception) -> bytes:
    trace = f"In the environments' process:\n{''.join(traceback.format_exception(error))}"
    error.add_note(trace)
    try:
        pickle.loads(message := cloudpickle.dumps((None, error)))
    except Exception:  # An error with arguments of its own may not survive the way.
        return pickle.dumps((None, RuntimeError(trace)))
    return message


def serve() -> None:
    """The child's end."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What an environment prints must not get among the replies.
    with contextlib.suppress(EOFError, BrokenPipeError), replies, contextlib.ExitStack() as stack:
        while True:
            opener, method, arguments = pickle.load(sys.stdin.buffer)
            try:
                if opener is not None:
                    served = stack.enter_context(pickle.loads(opener)())
                reply = pickle.dumps((getattr(served, method)(*arguments), None))
            except Exception as error:
                reply = _failure(error)
            _write(replies, reply)
