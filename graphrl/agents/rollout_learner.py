"""Learning from rollouts: assessing their steps, and going through them in batches."""

import math
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.agents.learner import Learner
from graphrl.agents.on_policy import OnPolicy
from graphrl.agents.placement import Functions
from graphrl.components.memories.records import Assessment, Batch, Windows
from graphrl.components.memories.replay import check_room
from graphrl.components.memories.rollouts import Rollouts, by_episode
from graphrl.components.memories.sequences import as_rows
from graphrl.components.policies.advantages import Trajectories
from graphrl.errors import SpecError
from graphrl.execution.executor import Executor
from graphrl.spaces import Branches

_PADDING = -1


class RolloutLearner(Learner):
    """Learns from each `rollout_steps` steps in turn. Any beyond them start the next rollout."""

    algorithm: OnPolicy
    ring: Rollouts

    def __init__(self, algorithm: OnPolicy, branches: Branches, seed: int) -> None:
        super().__init__(algorithm, branches, seed)
        space, capacity = algorithm.stored_space, 2 * algorithm.rollout_steps
        check_room("rollout_steps", capacity, space, branches)
        self.ring = Rollouts(capacity, space, branches, algorithm.state_spaces, algorithm.discount)
        self.used = 0
        """How many of the ring's steps have been learned from."""

    def start(self, executor: Executor) -> None:
        super().start(executor)
        self._functions = Functions(executor, self.algorithm)
        self._estimate = executor.function("estimate", on_host=True)

    def check_environments(self, count: int) -> None:
        if count > self.algorithm.rollout_steps:
            raise SpecError(f"must hold a step of all {count} environments", ("rollout_steps",))

    def make_room(self, steps: int) -> None:
        ring = self.ring
        while ring.added + steps - self.used > ring.capacity:
            space = self.algorithm.stored_space
            check_room("the steps since the last update", 2 * ring.capacity, space, ring.branches)
            ring.grow()

    def update_if_due(self) -> bool:
        ring, length = self.ring, self.algorithm.rollout_steps
        if ring.added - self.used < length:
            return False
        while ring.added - self.used >= length:
            self._learn(self.used, self.used + length)
            self.used += length
        return True

    def update(self, count: int) -> None:
        """Learn `count` times from the new steps or, if there are none, from the latest again."""
        self.check_not_empty()
        end = self.ring.added
        start = self.used if self.used < end else max(0, end - self.algorithm.rollout_steps)
        for _ in range(count):
            self._learn(start, end)
        self.used = end

    def assess(self, slots: np.ndarray) -> list[np.ndarray]:
        """The actions' log-probabilities, and the values before and after, by today's weights."""
        ring, results = self.ring, []
        for part in np.array_split(slots, math.ceil(len(slots) / self.steps_per_call)):
            states = {path: column.take(part, 0) for path, column in ring.states.items()}
            given = ring.observations(part), ring.masks(part), ring.action.take(part, 0)
            assess = self._functions.acting("assess", len(part))
            results.append(assess(states, *given, ring.next_observations(part)))
        return [np.concatenate(column) for column in zip(*results, strict=True)]

    def _learn(self, start: int, end: int) -> None:
        ring, (epochs, batch_size, target_kl) = self.ring, self.algorithm.passes()
        slots = ring.slot_of(np.arange(start, end))
        successor, (log_prob, value, next_value) = ring.successors(slots), self.assess(slots)
        reward, discount, _ = ring.returns(slots, 1, self.algorithm.discount)
        lag = np.nan_to_num(log_prob - ring.log_prob.take(slots))
        steps = Trajectories(reward, discount, value, next_value, successor, lag)
        assessment = Assessment(log_prob, value, *self._estimate(steps, ring.running_return[slots]))
        positions, recalls = self._batches(successor, epochs, batch_size)
        # Without a KL stop, there is nothing to decide between the epochs.
        for stage in np.split(np.arange(len(positions)), 1 if target_kl is None else epochs):
            per_call, results = max(1, self.steps_per_call // positions[0].size), []
            for part in np.array_split(stage, math.ceil(len(stage) / per_call)):
                which = part if len(part) > 1 else part[0]
                batch = self._read(slots, assessment, positions[which], recalls[which])
                results.append(np.atleast_2d(self.apply(batch, len(part))[0]))
            if target_kl is not None:
                column = self.algorithm.metric_names.index("approx_kl")
                if np.concatenate(results)[:, column].mean() > target_kl:
                    return

    def _batches(
        self, successor: np.ndarray, epochs: int, batch_size: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The steps' positions [updates, ..., T, B], and which start from their recorded state.

        Episodes are laid end to end and cut into windows of T, which is 1 without recurrence.
        """
        count, length = len(successor), self.algorithm.sequence_steps if self.ring.states else 1
        order, begins = by_episode(successor) if length > 1 else (np.arange(count), np.True_)
        windows = math.ceil(count / length)
        per_epoch = math.ceil(windows / (batch_size or windows))
        size = self.replicas * math.ceil(windows / per_epoch / self.replicas)
        table = np.full((2, per_epoch * size, length), _PADDING)
        table.reshape(2, -1)[:, :count] = np.broadcast_arrays(order, begins)
        table[1, :, 0] = True
        chosen = np.tile(np.arange(per_epoch * size), (epochs, 1))
        chosen[:, :windows] = self.rng.permuted(chosen[:, :windows], axis=1)
        # Dealt out like cards, so that the padding is spread over the batches.
        chosen = chosen.reshape(epochs, size, per_epoch).swapaxes(1, 2).reshape(-1, size)
        positions, recalls = table.take(self.by_replica(chosen), 1).swapaxes(-1, -2)
        return positions, recalls != 0

    def _read(
        self, slots: np.ndarray, assessment: Assessment, positions: np.ndarray, recalls: np.ndarray
    ) -> Batch:
        ring, rows = self.ring, as_rows(positions)
        real, batch_axes = rows != _PADDING, (-1,) if self.replicas == 1 else (-2, -1)
        share = (real / real.mean(batch_axes, keepdims=True)).astype(np.float32)
        assessment = tree.map_leaves(lambda x: x.take(rows), assessment)
        if self.algorithm.normalize_advantages and real.sum(batch_axes).min() > 1:
            advantage = _standardized(assessment.advantage, share, batch_axes)
            assessment = assessment._replace(advantage=advantage)
        if ring.states:
            by_step = slots.take(positions)
            recorded = {path: column.take(by_step, 0) for path, column in ring.states.items()}
            observation = Windows(ring.observations(by_step), None, None, None, recalls, recorded)
        else:
            observation = ring.observations(slots.take(rows))
        slots, shares = slots.take(rows), None if real.all() else share
        return Batch(
            observation,
            ring.action.take(slots, 0),
            None,  # type: ignore[arg-type]
            share=shares,
            mask=ring.masks(slots),
            assessment=assessment,
        )

    def get_state(self) -> dict[str, Any]:
        own = {"used": self.used, "capacity": self.ring.capacity, "rollouts": self.ring.get_state()}
        return super().get_state() | own

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.used = state["used"]
        while self.ring.capacity < state["capacity"]:
            self.ring.grow()
        self.ring.set_state(state["rollouts"])


def _standardized(values: np.ndarray, share: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    centred = values - (values * share).mean(axes, keepdims=True)
    return centred / (np.sqrt((centred * centred * share).mean(axes, keepdims=True)) + 1e-8)
