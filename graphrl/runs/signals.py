"""Turning the signals that end a process into a clean stop of its run."""

import signal
import threading
from types import FrameType, TracebackType
from typing import Protocol

_HANG_UP = getattr(signal, "SIGHUP", None)  # Windows has none.


class Interruptible(Protocol):
    """Work that can be asked to stop soon, such as a `Session`."""

    def interrupt(self) -> None:
        """Ask it to."""


class StopOnSignals:
    """A first signal stops the session, and acts when this context ends. A second acts at once."""

    def __init__(self, session: Interruptible) -> None:
        self.session = session
        self.received: int | None = None
        self.is_forced = False
        """Whether a second signal has cut in, perhaps in the middle of a step."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if _HANG_UP is not None and signal.getsignal(_HANG_UP) != signal.SIG_IGN:  # As by nohup.
            numbers.append(_HANG_UP)
        is_main = threading.current_thread() is threading.main_thread()
        self.earlier = {int(number): signal.getsignal(number) for number in numbers if is_main}

    def __enter__(self) -> None:
        for number in self.earlier:
            signal.signal(number, self._stop)

    def _restore(self) -> None:
        for number, handler in self.earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _stop(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received = number
            self.session.interrupt()
        elif number != _HANG_UP:  # A closing terminal often sends two.
            self.is_forced = True
            self._restore()
            signal.raise_signal(number)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._restore()
        if self.received is None or self.is_forced:
            return
        if callable(handler := self.earlier[self.received]):
            handler(self.received, None)
        # Any error is most likely from an environment's process that the same signal has ended.
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt from error
        raise SystemExit(128 + self.received) from error
