"""Demonstrations from a policy that plays."""

from copy import deepcopy
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.demonstrations.episode import Episode, spaces_of, stack_members
from graphrl.envs.blaming import checked_reset, refuse_old_gym
from graphrl.envs.layers import AnyEnv
from graphrl.envs.masks import with_mask_in_info
from graphrl.spaces.codec import MASK_KEY
from graphrl.spaces.reading import flag


def _filled(masks: list[Any]) -> list[Any] | None:
    """The masks, with all actions legal where there was none. None if there never was one."""
    example = next((mask for mask in masks if mask is not None), None)
    all_legal = tree.map_leaves(np.ones_like, example)
    return None if example is None else [all_legal if mask is None else mask for mask in masks]


def _play(policy: Any, env: AnyEnv, seed: int | None) -> Episode:
    is_agent = hasattr(policy, "act")
    if is_agent:
        policy.reset()
    # Copies, as an environment may reuse its arrays.
    observed, steps, ended = [deepcopy(checked_reset(env, seed))], [], False
    while not ended:
        observation, info = observed[-1]
        action = (
            policy.act(observation, explore=False, info=info) if is_agent else policy(observation)
        )
        try:
            observation, reward, terminated, truncated, info = deepcopy(env.step(action))
        except ValueError as error:
            refuse_old_gym(env, error)
            raise
        observed.append((observation, info))
        steps.append((deepcopy(action), reward))
        ended = flag(terminated, "terminated") or flag(truncated, "truncated")
    masks = _filled([info.get(MASK_KEY) for _, info in observed])
    actions, rewards = stack_members(steps)
    observations = stack_members([observation for observation, _ in observed])
    return Episode(observations, actions, rewards, terminated, None, masks, spaces_of(env))


def record(policy: Any, env: AnyEnv, episodes: int, seed: int = 0) -> list[Episode]:
    """Play episodes in a Gymnasium environment, with an agent or a function of the observation."""
    env = with_mask_in_info(env)
    return [_play(policy, env, None if number else seed) for number in range(episodes)]
