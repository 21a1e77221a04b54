"""What this machine's processor can do."""

import functools
from pathlib import Path

_DESCRIPTION = Path("/proc/cpuinfo")


@functools.cache
def has_bfloat16() -> bool:
    """Whether it is known to have instructions that multiply in bfloat16."""
    words = _DESCRIPTION.read_text().split() if _DESCRIPTION.exists() else []
    return "avx512_bf16" in words or "amx_bf16" in words
