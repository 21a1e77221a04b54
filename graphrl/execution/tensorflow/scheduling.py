"""The order in which XLA runs the operations of a graph on a CPU.

Its usual schedule keeps many operations ready at once. With more than eight, XLA hands some to
another thread, and waking that thread takes longer than all of a small update. The other schedule
reuses buffers, so that few operations are ready. The arithmetic is the same in both.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

_lock = threading.Lock()


@contextlib.contextmanager
def compiling(is_concurrent: bool) -> Iterator[None]:
    """What XLA compiles inside gets that schedule. TensorFlow has no option for one function."""
    with _lock:
        own = os.environ.get("XLA_FLAGS", "")
        if own and not own.lstrip().startswith("--"):  # It names a file of flags.
            yield
            return
        # The first flag makes XLA read them anew each time. The user's come last, and so win.
        choice = f"--xla_cpu_enable_concurrency_optimized_scheduler={str(is_concurrent).lower()}"
        os.environ["XLA_FLAGS"] = f"--xla_flags_reset=true {choice} {own}"
        try:
            yield
        finally:
            os.environ["XLA_FLAGS"] = own
            if not own:
                del os.environ["XLA_FLAGS"]
