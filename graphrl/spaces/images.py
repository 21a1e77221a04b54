"""Telling the channel axis of an image from its shape."""

from typing import Literal

from graphrl.errors import BuildError

Channels = Literal["auto", "first", "last"]


def guess_channels(shape: tuple[int, ...]) -> Channels:
    """Where the channels of three axes are, or "auto" if the shape leaves it open."""
    first, middle, last = shape
    if first != last and middle in (first, last):
        return "last" if middle == first else "first"
    if 2 * first <= min(middle, last):
        return "first"
    return "last" if 2 * last <= min(first, middle) else "auto"


def channels_first(shape: tuple[int, ...], declared: Channels, advice: str) -> bool:
    """Whether an image is [C, H, W] and not [H, W, C]. `advice` says how to declare it."""
    channels = guess_channels(shape) if declared == "auto" else declared
    if channels == "auto":
        raise BuildError(
            f"an image of shape {shape} could have its channels first or last; {advice}"
        )
    return channels == "first"
