"""Initial weights, by name. A kernel's last axis is its outputs."""

import math
from typing import Literal

import numpy as np

from graphrl.graph.variable import Initializer

InitializerName = Literal[
    "glorot_uniform",
    "glorot_normal",
    "he_uniform",
    "he_normal",
    "lecun_uniform",
    "lecun_normal",
    "fan_in_uniform",
    "orthogonal",
    "zeros",
]


def _orthogonal(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T


def initializer(name: InitializerName, gain: float = 1.0) -> Initializer:
    """The initializer of that name, scaled by `gain`. `fan_in_uniform` is PyTorch's default."""

    def draw(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        fan_in, fan_out = math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]
        if name == "zeros":
            return np.zeros(shape)
        if name == "orthogonal":
            return gain * _orthogonal(fan_in, shape[-1], rng).reshape(shape)
        family, distribution = name.rsplit("_", 1)
        divisor = {
            "glorot": (fan_in + fan_out) / 2,
            "he": fan_in / 2,
            "lecun": fan_in,
            "fan_in": 3 * fan_in,
        }
        deviation = gain / math.sqrt(divisor[family])
        if distribution == "normal":
            return rng.normal(0, deviation, shape)
        return math.sqrt(3) * deviation * rng.uniform(-1, 1, shape)

    return draw
