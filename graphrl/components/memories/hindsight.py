"""Hindsight experience replay (Andrychowicz et al. 2017)."""

import functools
from array import array

import numpy as np
from pydantic import NonNegativeFloat

from graphrl import ops
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import PerKey, keeps_episode_state, split_at_memory
from graphrl.components.memories.fragments import held
from graphrl.components.memories.goals import ACHIEVED, DESIRED, GoalRules, check_goal_space
from graphrl.components.memories.memory import Sample, rows_of
from graphrl.components.memories.replay import Replay
from graphrl.errors import DataError, SpecError
from graphrl.graph import Variable, graph_fn
from graphrl.spaces import AnySpace, Dict

_MOST_CHECKED = 1024


class Hindsight(Replay):
    """Replays steps with goals that their episodes went on to achieve (Andrychowicz et al. 2017).

    Observations are Dicts with "achieved_goal" and "desired_goal". The environment has
    `compute_reward` and, if episodes terminate, `compute_terminated`.
    """

    needs_links = relabels = True

    new_goals: NonNegativeFloat = 4.0
    """How many drawn steps get a new goal for each that keeps its own."""

    def split_preprocessors(self, layers: list[Layer]) -> tuple[list[Layer], list[Layer]]:
        """Goals are stored as the environment gave them, so whatever may change them is put off."""
        spares = [type(x) is PerKey and not {ACHIEVED, DESIRED} & x.streams.keys() for x in layers]
        count = [*spares, False].index(False)
        if keeps_episode_state(layers[count:]):
            problem = "a hindsight memory cannot replace goals in a history of observations"
            advice = "keep that history in a first per_key layer, for entries other than the goals"
            raise SpecError(f"{problem}; {advice}", ("preprocessors",))
        early, late = split_at_memory(layers[:count])
        return early, late + layers[count:]

    def create_variables(self, records: AnySpace, previous: AnySpace | None = None) -> None:
        super().create_variables(records, previous)
        assert isinstance(records, Dict)
        check_goal_space(records["observation"])
        self.checked = Variable((), trainable=False, dtype="int64")
        """How many of the records have been compared with the environment's rules."""

    @functools.cached_property
    def _futures(self) -> "_Futures":
        """Made at the first draw, when the capacity is known to fit the machine."""
        return _Futures(self.capacity)

    @graph_fn
    def sample(self, count: int) -> Sample:
        slots, weights = self.draw(count)
        steps, draws = self.read(slots), ops.random_uniform((count, 2), "float64")
        if ops.active.get().builder is not None:  # There are no episodes, and no rules, to ask yet.
            return Sample(steps, slots, weights)
        self._take_in_new_records()
        coins, shares = np.asarray(draws).T
        is_new = coins < self.new_goals / (self.new_goals + 1)
        later = self._futures.choose(np.asarray(slots)[is_new], shares[is_new])
        self._rules().relabel(
            steps, is_new, rows_of(self.columns.next_observation[ACHIEVED], later)
        )
        return Sample(steps, slots, weights)

    def following(self, sample: Sample) -> Sample:
        """The later steps of an n-step return keep the new goal, and end where that ends them."""
        slots = ops.where(sample.records.terminated, sample.slots, self.successors(sample.slots))
        steps = self.read(slots)
        if ops.active.get().builder is None:
            goals = sample.records.next_observation[DESIRED]
            differs = goals != rows_of(self.columns.next_observation[DESIRED], sample.slots)
            is_new = differs.reshape(*slots.shape, -1).any(-1)
            self._rules().relabel(steps, is_new, goals[is_new])
        return Sample(steps, slots, sample.weights)

    def _rules(self) -> GoalRules:
        if self.environment_method is None or self.reward_steps is None:
            raise DataError("a hindsight memory works only in an agent, as it asks the environment")
        return GoalRules(self.environment_method, self.reward_steps)

    def _take_in_new_records(self) -> None:
        """Note their episodes, and see that the latest keep to the environment's rules."""
        (permanent, start, end), futures = held(self), self._futures
        if futures.end < end:
            spans = (futures.end, permanent), (max(start, futures.end), end)
            numbers = np.concatenate([np.arange(*span) for span in spans])
            slots = self.slots_of(numbers)
            futures.extend(np.asarray(slots), np.asarray(self.predecessors(slots)), end)
        if (first := int(np.asarray(self.checked.value))) < end:
            numbers = np.arange(max(first, end - _MOST_CHECKED), end)
            latest = self.read(self.slots_of(numbers[np.asarray(self.holds(numbers))]))
            self._rules().check(latest)
            self.checked.assign(self.inserted.value)


class _Futures:
    """The slots of each episode, in order. They follow from the links, so they are not saved."""

    def __init__(self, capacity: int) -> None:
        self.episodes = np.empty(capacity, object)
        """By slot. The steps of an episode share one growing array."""
        self.places = np.zeros(capacity, np.int64)
        self.end = 0
        """The number of the next record to come."""

    def extend(self, slots: np.ndarray, predecessors: np.ndarray, end: int) -> None:
        for slot, previous in zip(slots.tolist(), predecessors.tolist(), strict=True):
            episode = array("q") if previous == slot else self.episodes[previous]
            self.episodes[slot], self.places[slot] = episode, len(episode)
            episode.append(slot)
        self.end = end

    def choose(self, slots: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each slot, the one so far along the rest of its episode, which starts with itself."""
        rows = zip(self.episodes[slots], self.places[slots].tolist(), shares.tolist(), strict=True)
        later = [episode[at + int(share * (len(episode) - at))] for episode, at, share in rows]
        return np.array(later, np.int64)
