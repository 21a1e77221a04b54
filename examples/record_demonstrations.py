"""Record ten MountainCar episodes from a one-line policy: python record_demonstrations.py [FILE]

This made the demonstrations that the shipped spec dqfd_mountaincar learns from.
"""

import sys

import gymnasium

from graphrl import demonstrations


def push_along(observation):
    """Push the way that the car is moving."""
    return 2 if observation[1] >= 0 else 0


episodes = demonstrations.record(push_along, gymnasium.make("MountainCar-v0"), episodes=10)
demonstrations.save(
    episodes, sys.argv[1] if len(sys.argv) > 1 else "mountaincar_demonstrations.npz"
)
print("Returns:", [episode.rewards.sum().item() for episode in episodes])
