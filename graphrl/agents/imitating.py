"""Putting demonstrations into an agent's memory."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphrl import demonstrations, tree
from graphrl.agents.actor import Actor, checked
from graphrl.demonstrations import Episode
from graphrl.errors import DataError, SpecError
from graphrl.spaces import unbounded
from graphrl.spaces.codec import ALL_ROWS, MASK_KEY, Codec, Observed, Step, take_rows
from graphrl.spaces.reading import Reader

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent


class _Encoded(NamedTuple):
    observed: Observed
    actions: np.ndarray
    rewards: np.ndarray
    margins: np.ndarray
    terminated: bool


def _encode(episode: Episode, codec: Codec, default_margin: float) -> _Encoded:
    rewards = codec.encode_rewards(episode.rewards)
    count = len(rewards)
    margins = default_margin if episode.margins is None else episode.margins
    margins = Reader(unbounded(()), "margin")(
        np.full(count, margins) if np.ndim(margins) == 0 else margins
    )
    actions = codec.branches.encode(episode.actions)
    masks = [None] * (count + 1) if episode.action_masks is None else episode.action_masks
    observed = codec.encode(episode.observations, [{MASK_KEY: mask} for mask in masks])
    expected = {
        "actions": (actions, count),
        "margins": (margins, count),
        "observations": (observed.observation, count + 1),
        "action_masks": (observed.mask, count + 1),
    }
    for name, (values, length) in expected.items():
        if wrong := [len(leaf) for leaf in tree.leaves(values) if len(leaf) != length]:
            raise DataError(f"{count} rewards need {length} {name}, got {wrong[0]}")
    if observed.mask is not None:
        checked(take_rows(observed, slice(-1)))
        if not (legal := codec.branches.are_legal(actions, observed.mask[:-1])).all():
            raise DataError(f"action {np.argwhere(~legal)[0, 0]} is ruled out by its action mask")
    return _Encoded(observed, actions, rewards, margins, bool(episode.terminated))


def add_named_demonstrations(agent: "Agent") -> None:
    """Add those that the spec names, unless the memory has been used already."""
    if (dqfd := agent.algorithm.imitation) is not None and not agent.learner.clock.held().end:
        if dqfd.file is not None:
            add_demonstrations(agent, demonstrations.load(dqfd.file))
        if dqfd.minari is not None:
            add_demonstrations(agent, demonstrations.from_minari(dqfd.minari))


def add_demonstrations(agent: "Agent", episodes: Iterable[Episode]) -> None:
    """Check all episodes, then store them as the agent would have stored its own."""
    dqfd, memory = agent.algorithm.imitation, agent.algorithm.steps_memory
    if dqfd is None or memory.permanent is None:
        raise SpecError(
            "the spec needs this key to learn from them; {} gives the defaults", ("demonstrations",)
        )
    held = agent.learner.clock.held()
    if held.end > held.permanent:
        raise DataError("demonstrations must be added before the agent's own steps")
    encoded = []
    for number, episode in enumerate(episodes):
        try:
            encoded.append(_encode(episode, agent.codec, dqfd.margin))
        except DataError as error:
            raise DataError(f"demonstration episode {number}: {error}") from None
    total = held.end + sum(len(episode.rewards) for episode in encoded)
    if total + agent.spec.run.num_envs > memory.capacity:
        raise SpecError(
            f"must leave room beside {total:,} demonstrated steps", ("memory", "capacity")
        )
    steps = agent.steps
    keeps_statistics = bool(agent.graph.entry_points["collect/act"].writes)
    for observed, actions, rewards, margins, terminated in encoded:
        actor = Actor(agent.placement, "collect", take_rows(observed, slice(1)))
        for t in range(len(rewards)):
            if keeps_statistics:
                actor.act()
            now, last = slice(t, t + 1), t == len(rewards) - 1
            following = take_rows(observed, slice(t + 1, t + 2))
            step = Step(
                ALL_ROWS, following, rewards[now], np.array([last and terminated]), [0] * last
            )
            links = actor.episodes.links | {"margin": margins[now]}
            actor.episodes = actor.episodes._replace(links=links)
            actor.follow(actions[now], step)
    agent.executor.set({memory.permanent.path: total})
    agent.executor.host.steps = steps  # These were not environment steps.
