"""Independent random streams from one seed. Nothing in graphrl touches a global generator."""

import numpy as np


def generator(seed: int, purpose: str) -> np.random.Generator:
    """The stream for one purpose. It does not depend on which other streams exist."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode())))


def derived_seed(seed: int, purpose: str) -> int:
    """A seed for something that makes its own generator, such as an environment."""
    return int(generator(seed, purpose).integers(2**30))
