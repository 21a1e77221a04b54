"""What the algorithms share that learn from rollouts of their own policy."""

import math
import operator
from typing import NamedTuple

import numpy as np
from pydantic import PositiveInt

from graphrl import ops, tree
from graphrl.algorithms.base import Algorithm, Episodes
from graphrl.components import Memory, Standardize
from graphrl.components.batches import Assessment, RolloutBatch
from graphrl.components.fields import SequenceSteps
from graphrl.components.memories.buffer import Links
from graphrl.components.memories.memory import NO_RECORD, rows_of
from graphrl.components.memories.rollouts import Minibatches, Rollouts, batches_per_epoch
from graphrl.components.memories.room import steps_per_call
from graphrl.components.memories.transitions import Transition
from graphrl.components.policies.advantages import Trajectories
from graphrl.errors import BuildError
from graphrl.graph import Builder, EntryPoint, graph_fn, in_mode
from graphrl.graph.builder import BATCH_SIZE
from graphrl.graph.episodes import States
from graphrl.graph.precision import APPRAISING
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches


class Passes(NamedTuple):
    """How a rollout is gone through."""

    epochs: int = 1
    batch_size: int | None = None
    """None for all of it at once."""
    target_kl: float | None = None


class Appraisal(NamedTuple):
    """What today's weights make of some steps [N]."""

    log_prob: Tensor
    value: Tensor
    next_value: Tensor


class RolloutAlgorithm(Algorithm, type=None):
    """Collects a rollout, values its steps, and then goes through it in batches."""

    auto_scale: bool = True
    """Make learning independent of the units of observations and rewards."""
    rollout_steps: PositiveInt = 2048
    """Steps that are learned from together, summed over all environments."""
    normalize_rewards: bool = False
    """Divide rewards by the running deviation of the discounted return, and clip them to 10."""
    sequence_steps: SequenceSteps = 16
    """For a recurrent network, how many steps the gradient flows back through."""

    def passes(self) -> Passes:
        """How a rollout is gone through."""
        return Passes()

    def corrects_for_lag(self) -> bool:
        """Whether the steps may come from an older policy."""
        return False

    def has_scaled_values(self) -> bool:
        return not self.normalize_rewards

    def appraise(self, step: Transition, states: States) -> Appraisal:
        """Value preprocessed steps, each from the state that it was acted from."""
        raise NotImplementedError

    def targets(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        """The advantages and value targets of a rollout."""
        raise NotImplementedError

    def rollout_metrics(self, assessment: Assessment) -> Tensor:
        """A vector with a value for each of `rollout_metric_names`."""
        raise NotImplementedError

    def compose(self, space: AnySpace, branches: Branches) -> None:
        super().compose(space, branches)
        self.rollouts = Rollouts(capacity=2 * self.rollout_steps)
        self.return_statistics = Standardize()
        self.appraisal_shape: tuple[int, ...] = ()
        """Of what is made of one step. A team has an entry for each agent."""

    @property
    def steps_memory(self) -> Memory:
        return self.rollouts

    def first_links(self, count: int) -> Links:
        links = {"previous": ops.constant(np.full(count, NO_RECORD))}
        if self.normalize_rewards:
            links["running_return"] = ops.zeros((count, *self.reward_shape))
        return links

    def store(self, step: Transition, episodes: Episodes) -> Links:
        count, links = step.reward.shape[0], {}
        if self.normalize_rewards:
            links["running_return"] = step.reward + self.discount * episodes.links["running_return"]
        extras = links | {
            f"state/{path}": ops.reshape(episodes.network_state[path], (count, -1))
            for path in self.state_shapes["evaluate"]
        }
        if self.corrects_for_lag():  # A sampler fills in what its own policy gave.
            unknown = np.full((count, *self.appraisal_shape), np.nan, np.float32)
            extras["log_prob"] = ops.constant(unknown)
        step = step._replace(extras=extras or None)
        # In the order of `first_links`, as a compiled loop may start from either.
        return {"previous": self.rollouts.insert(step, episodes.links["previous"])} | links

    @graph_fn
    def assess(self, step: Transition) -> Appraisal:
        """Value stored steps."""
        states = {
            path: ops.reshape((step.extras or {})[f"state/{path}"], (-1, *shape[1:]))
            for path, (shape, _) in self.state_shapes["evaluate"].items()
        }
        with in_mode("evaluate", APPRAISING):
            step = step._replace(
                observation=self.network_input(step.observation),
                next_observation=self.network_input(step.next_observation),
                mask=self.legal(step.mask, step.reward.shape[0]),
                next_mask=self.legal(step.next_mask, step.reward.shape[0]),
            )
            return self.appraise(step, states)

    @graph_fn
    def estimate(self, parts: list[Appraisal]) -> Assessment:
        """The advantages and value targets of the next rollout, from its appraisal."""
        log_prob, value, next_value = tree.map_leaves(lambda *x: ops.concat(x, 0), *parts)
        count, columns = value.shape[0], self.rollouts.columns
        slots = self.rollouts.slots_at(ops.arange(count))
        reward, terminated = rows_of((columns.reward, columns.terminated), slots)
        if self.normalize_rewards:
            with in_mode("collect"):
                self.return_statistics(rows_of(columns.extras["running_return"], slots))
            reward = self.return_statistics.scaled("", reward)
        lag = ops.zeros(log_prob.shape)
        if self.corrects_for_lag():
            behaviour = rows_of(columns.extras["log_prob"], slots)
            lag = ops.where(behaviour < math.inf, log_prob - behaviour, lag)
        discount = ops.cast(~terminated, "float32") * self.discount
        successor = self.rollouts.next_positions(count)
        steps = Trajectories(reward, discount, value, next_value, successor, lag)
        return Assessment(log_prob, value, *self.targets(steps))

    @graph_fn
    def gather(self, chosen: Minibatches, assessment: Assessment) -> RolloutBatch:
        """The batches of some updates."""
        shapes = {path: shape[1:] for path, (shape, _) in self.state_shapes["evaluate"].items()}
        return self.rollouts.batch(chosen, assessment, shapes)

    def appraisals(self, steps: int) -> list[Appraisal]:
        """What today's weights make of the next so many steps, a part at a time."""
        most = steps_per_call(self.rollouts)
        spans = ((start, min(start + most, steps)) for start in range(0, steps, most))
        return [self.assess(self.rollouts.steps(*span)) for span in spans]

    def _window(self) -> int | None:
        return self.sequence_steps if self.state_shapes["evaluate"] else None

    @graph_fn
    def track_rollout(self, steps: int) -> None:
        """Add the next so many steps to the automatic scales; of large observations, the first."""
        rollouts, columns = self.rollouts, self.rollouts.columns
        observation = rollouts.first(columns.observation, min(steps, steps_per_call(rollouts)))
        self.track_units(observation, rollouts.first(columns.reward, steps))

    def update(self, amount: int, replicas: int = 1) -> Tensor:
        """Learn from the next `amount` steps."""
        if self.auto_scale:
            self.track_rollout(amount)
        assessment = self.estimate(self.appraisals(amount))
        metrics = self.go_through(assessment, replicas)
        if self.rollout_metric_names:
            metrics = ops.concat([metrics, self.rollout_metrics(assessment)])
        self.rollouts.release(amount)
        return metrics

    def go_through(self, assessment: Assessment, replicas: int) -> Tensor:
        """Make all the passes over a rollout, and return the last batch's metrics.

        Large observations are read a part at a time.
        """
        (epochs, batch_size, target_kl), steps = self.passes(), assessment.value.shape[0]
        minibatches = self.rollouts.minibatches(steps, epochs, batch_size, self._window(), replicas)
        count, *shape = minibatches.positions.shape
        per_call = max(1, steps_per_call(self.rollouts) // math.prod(shape))
        # Without a KL stop, there is nothing to decide between the epochs.
        for stage in np.split(np.arange(count), 1 if target_kl is None else epochs):
            results = []
            for part in np.array_split(stage, math.ceil(len(stage) / per_call)):
                rows = slice(int(part[0]), int(part[-1]) + 1) if len(part) > 1 else int(part[0])
                chosen = tree.map_leaves(operator.itemgetter(rows), minibatches)
                metrics, _ = self.learn_from(self.gather(chosen, assessment), len(part))
                results.append(ops.reshape(metrics, (len(part), -1)))
            if target_kl is not None and self._mean_kl(ops.concat(results, 0)) > target_kl:
                break
        return results[-1][-1]

    def _mean_kl(self, metrics: Tensor) -> Tensor:
        if "approx_kl" not in self.metric_names:
            raise BuildError('a KL stop needs "approx_kl" among the metrics of policy_loss')
        return ops.mean(metrics[:, self.metric_names.index("approx_kl")])

    def updates_in(self, amount: int) -> int:
        epochs, batch_size, _ = self.passes()
        return epochs * batches_per_epoch(amount, batch_size, self._window())

    def example_batch(self) -> RolloutBatch:
        assessment = self.estimate([self.assess(self.rollouts.steps(0, BATCH_SIZE))])
        every_step = Minibatches(ops.arange(BATCH_SIZE)[None], None, None)
        return self.gather(every_step, assessment)

    def build_update(self, builder: Builder) -> None:
        rows = self.passes().batch_size
        builder.graph.batch_rows = rows * (self._window() or 1) if rows else self.rollout_steps
        builder.add("steps", EntryPoint(self.rollouts.steps, (0, BATCH_SIZE)))
        builder.add("assess", EntryPoint(self.assess, (builder.results,)))
        builder.add("update", EntryPoint(self.update, (BATCH_SIZE,), "learn"))
