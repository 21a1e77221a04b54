"""The primitives for images."""

from typing import Literal

import numpy as np

from graphrl.ops.dispatch import Shape, primitive
from graphrl.tensor import Tensor


def image_windows(images: np.ndarray, size: Shape, stride: int) -> np.ndarray:
    """A view [B, H', W', h, w, C] of each window of each image."""
    batch, height, width, channels = images.shape
    counts = ((height - size[0]) // stride + 1, (width - size[1]) // stride + 1)
    per_image, per_row, per_column, per_channel = images.strides
    steps = (per_image, per_row * stride, per_column * stride, per_row, per_column, per_channel)
    return np.lib.stride_tricks.as_strided(images, (batch, *counts, *size, channels), steps)


@primitive
def conv2d(images: Tensor, kernel: Tensor, bias: Tensor, stride: int) -> Tensor:
    """Cross-correlate `images` [B, H, W, C] with `kernel` [h, w, C, filters], without padding."""
    windows = image_windows(images, kernel.shape[:2], stride)
    weights = kernel.reshape(-1, len(bias))
    return (windows.reshape(-1, len(weights)) @ weights + bias).reshape(*windows.shape[:3], -1)


@primitive
def pad(images: Tensor, rows: tuple[int, int], columns: tuple[int, int], value: float) -> Tensor:
    """`images` [B, H, W, C] with a border of `value`, as (before, after) on each axis."""
    return np.pad(images, ((0, 0), rows, columns, (0, 0)), constant_values=value)


@primitive
def pool2d(images: Tensor, size: int, stride: int, mode: Literal["max", "mean"]) -> Tensor:
    """The maximum or mean of each window of `images` [B, H, W, C], without padding."""
    windows = image_windows(images, (size, size), stride)
    return windows.max((3, 4)) if mode == "max" else windows.mean((3, 4))


@primitive
def resize(planes: Tensor, height: int, width: int, method: Literal["area", "bilinear"]) -> Tensor:
    """`planes` [B, H, W], uint8 or float32, at another size, as OpenCV computes it."""
    import cv2

    mode = cv2.INTER_AREA if method == "area" else cv2.INTER_LINEAR
    return np.stack([cv2.resize(plane, (width, height), interpolation=mode) for plane in planes])
