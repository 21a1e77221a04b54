"""Putting demonstrations into an agent's memory, many steps at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphrl import demonstrations, tree
from graphrl.agents.actor import checked
from graphrl.algorithms import Algorithm, OffPolicy
from graphrl.algorithms.base import Episodes
from graphrl.components import Demonstrations, DQfD
from graphrl.components.memories.room import steps_per_call
from graphrl.demonstrations import Episode, Spaces
from graphrl.errors import DataError, SpecError
from graphrl.graph import in_mode
from graphrl.graph.episodes import States, Timeline, with_episode_state
from graphrl.spaces import unbounded
from graphrl.spaces.codec import MASK_KEY, Codec, Observed, take_rows
from graphrl.spaces.reading import Reader
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent

_MOST_STEPS_AT_ONCE = 2**13
_read_margins = Reader(unbounded(()), "margin")


class _Encoded(NamedTuple):
    observed: Observed
    actions: np.ndarray
    rewards: np.ndarray
    margins: np.ndarray
    terminated: bool


class _Steps(NamedTuple):
    """Consecutive steps, of one episode or several. Observations are as they are stored."""

    observed: Observed
    following: Observed
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    margin: np.ndarray
    time: np.ndarray
    """How many steps of its episode came before each."""


def _encode(episode: Episode, codec: Codec, taker: Demonstrations) -> _Encoded:
    rewards = codec.encode_rewards(episode.rewards)
    if not (count := len(rewards)):
        raise DataError("it has no steps")
    default_margin = taker.margin if isinstance(taker, DQfD) else 0.0
    margins = default_margin if episode.margins is None else episode.margins
    margins = _read_margins(np.full(count, margins) if np.ndim(margins) == 0 else margins)
    if not isinstance(taker, DQfD) and (margins < 0).any():
        raise DataError('a negative margin means "avoid this action", which only dqn can learn')
    actions, masks = codec.branches.encode(episode.actions), episode.action_masks
    infos = [{}] * (count + 1) if masks is None else [{MASK_KEY: mask} for mask in masks]
    observed, terminated = codec.encode(episode.observations, infos), bool(episode.terminated)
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
        if not observed.mask[-1].any(-1).all():  # Nothing follows a state without a legal action.
            observed.mask[-1], terminated = codec.branches.real, True
    return _Encoded(observed, actions, rewards, margins, terminated)


def needed_by(algorithm: Algorithm) -> Demonstrations:
    """The part of a built algorithm that says how it takes demonstrations, which it must have."""
    if not isinstance(algorithm, OffPolicy):
        advice = "use bc, iql, td3_bc, or another agent with a replay memory"
        raise SpecError(f"{algorithm.type_name} cannot learn from demonstrations; {advice}")
    if algorithm.demonstrations is None:
        raise SpecError(
            "the spec needs this key to learn from them; {} gives the defaults", ("demonstrations",)
        )
    return algorithm.demonstrations


def named_spaces(spec: Algorithm) -> Spaces | None:
    """The spaces of the demonstrations that a spec names, if it names any."""
    named = spec.demonstrations if isinstance(spec, OffPolicy) else None
    if named is not None and named.minari is not None:
        return demonstrations.spaces_of_minari(named.minari)
    if named is None or named.file is None:
        return None
    if (spaces := demonstrations.spaces_of_file(named.file)) is None:
        advice = "give an environment or the spaces, or pass those to demonstrations.save"
        raise SpecError(f"{named.file} does not state its spaces; {advice}", ("demonstrations",))
    return spaces


def add_named_demonstrations(agent: "Agent") -> None:
    """Add those that the spec names, unless the memory has been used already."""
    if (named := agent.algorithm.imitation) is not None and not agent.learner.clock.held().end:
        episodes = [] if named.file is None else demonstrations.load(named.file)
        episodes += [] if named.minari is None else demonstrations.from_minari(named.minari)
        if episodes:
            add_demonstrations(agent, episodes)


def add_demonstrations(agent: "Agent", episodes: Iterable[Episode]) -> None:
    """Check all episodes, then store them as the agent would have stored its own."""
    algorithm, codec, clock = agent.algorithm, agent.codec, agent.learner.clock
    taker, held, memory = needed_by(algorithm), clock.held(), algorithm.steps_memory
    assert isinstance(algorithm, OffPolicy)
    assert memory.permanent is not None
    if held.end > held.permanent:
        raise DataError("demonstrations must be added before the agent's own steps")
    encoded = deque[_Encoded]()
    for number, episode in enumerate(episodes):
        try:
            encoded.append(_encode(episode, codec, taker))
        except DataError as error:
            raise DataError(f"demonstration episode {number}: {error}") from None
    if not encoded:
        return
    total, capacity = held.end + sum(len(x.rewards) for x in encoded), memory.capacity
    clock.make_room_for_demonstrations(total)
    agent.memory_bytes = agent.memory_bytes * memory.capacity // capacity
    masks = (x.observed.mask for x in encoded)
    if any(mask is not None and (mask != codec.branches.real).any() for mask in masks):
        agent.placement.keep_masks()
    agent.executor.call_on_host(_Storing(agent, algorithm).store, encoded)
    agent.executor.set({memory.permanent.path: total})


class _Storing:
    """Runs an algorithm's own `keep` on the host, with time in the place of the environments."""

    def __init__(self, agent: "Agent", algorithm: OffPolicy) -> None:
        self.algorithm, self.codec = algorithm, agent.codec
        self.keeps_masks = agent.placement.keeps_masks
        self.most = min(_MOST_STEPS_AT_ONCE, steps_per_call(algorithm.memory))
        written = set(agent.graph.entry_points["collect/act"].writes)
        self.network_keeps_statistics = bool(written - set(algorithm.after_memory.variables()))

    def store(self, episodes: deque[_Encoded]) -> None:
        """Store the episodes. Each is let go of as the memory fills."""
        with in_mode("collect"):
            # All at once, so that any statistics scale the first rewards as they do the last.
            rewards = self.algorithm.reward_steps(np.concatenate([x.rewards for x in episodes]))
            waiting, count, end = list[_Steps](), 0, 0
            while episodes:
                episode = episodes.popleft()
                own = rewards[end : (end := end + len(episode.rewards))]
                for steps in self._pieces(episode._replace(rewards=own)):
                    waiting.append(steps)
                    if (count := count + len(steps.time)) >= self.most:
                        self._insert(waiting)
                        waiting, count = [], 0
            if waiting:
                self._insert(waiting)

    def _pieces(self, episode: _Encoded) -> Iterator[_Steps]:
        length, (observations, mask) = len(episode.rewards), episode.observed
        mask = self.codec.legal(mask, length + 1) if self.keeps_masks else None
        latest, states = self._preprocessed(take_rows(observations, slice(1)), {})
        for start in range(0, length, self.most):
            time = np.arange(start, min(start + self.most, length))
            now, then = slice(start, start + len(time)), slice(start + 1, start + len(time) + 1)
            following, states = self._preprocessed(take_rows(observations, then), states)
            before = tree.map_leaves(lambda x, y: np.concatenate([x, y[:-1]]), latest, following)
            latest = take_rows(following, slice(-1, None))
            yield _Steps(
                Observed(before, take_rows(mask, now)),
                Observed(following, take_rows(mask, then)),
                episode.actions[now],
                episode.rewards[now],
                (time == length - 1) & episode.terminated,
                episode.margins[now],
                time,
            )

    def _preprocessed(self, observations: Tree, states: States) -> tuple[Tree, States]:
        timeline = Timeline(len(tree.leaves(observations)[0]))
        layers = self.algorithm.before_memory
        return with_episode_state(states, layers, observations, timeline=timeline)

    def _insert(self, pieces: list[_Steps]) -> None:
        algorithm = self.algorithm
        steps: _Steps = tree.map_leaves(lambda *parts: np.concatenate(parts), *pieces)
        links = algorithm.buffer.links_in_order(steps.time) | {"margin": steps.margin}
        episodes = Episodes(*steps.observed, {}, {}, links)
        if self.network_keeps_statistics:
            algorithm.act(episodes)
        else:
            algorithm.after_memory(episodes.observation)
        algorithm.keep(episodes, steps.action, steps.reward, steps.terminated, steps.following)
