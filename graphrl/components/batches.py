"""The samples that an update learns from."""

from collections.abc import Callable
from typing import NamedTuple

from graphrl import ops, tree
from graphrl.graph import without_gradients
from graphrl.graph.episodes import States, Timeline, with_episode_state
from graphrl.graph.frame import rearrange
from graphrl.ops import Tensor
from graphrl.tensor import required
from graphrl.tree import Tree


class Windows(NamedTuple):
    """Observations with the steps that led to them, for networks that remember."""

    observations: Tree
    """Consecutive ones [S, B, ...] from each of B windows."""
    rows: Tensor | None
    """Which of those S * B, counted along time first, the samples are; None for all."""
    burn_in: Tree = None
    """The observations [P, B, ...] before the windows, which only set up the state."""
    started: Tensor | None = None
    """[P, B]: false where those lie before the episode's start."""
    recalls: Tensor | None = None
    """[S, B]: true where a step starts from its `recorded` state."""
    recorded: States | None = None
    """The states [S, B, ...] that were acted from."""


def _by_rows(observations: Tree) -> Tree:
    return rearrange(lambda x: ops.reshape(x, (-1, *x.shape[2:])), observations)


def in_order(network: Callable[[Tree], Tree], observation: Tree) -> Tree:
    """Apply a network to plain observations or to `Windows`. Either way, a row for each sample."""
    if not isinstance(observation, Windows):
        return network(observation)
    states: States = {}
    if observation.started is not None:
        timeline = Timeline(observation.started.shape[0], observation.started)
        with without_gradients():
            _, states = with_episode_state(
                {}, network, _by_rows(observation.burn_in), timeline=timeline
            )
    steps = tree.leaves(observation.observations)[0].shape[0]
    timeline = Timeline(steps, None, observation.recalls, observation.recorded)
    outputs, _ = with_episode_state(
        states, network, _by_rows(observation.observations), timeline=timeline
    )
    if (rows := observation.rows) is None:
        return outputs
    return tree.map_leaves(lambda x: ops.take(x, rows), outputs)


def _each_step(function: Callable[[Tree], Tree] | None, observation: Tree) -> Tree:
    """Apply a function that does not remember, if there is one, and keep the form."""
    if function is None:
        return observation
    if not isinstance(observation, Windows):
        return function(observation)

    def apply(steps: Tree) -> Tree:
        leading = tree.leaves(steps)[0].shape[:2]
        return rearrange(
            lambda x: ops.reshape(x, (*leading, *x.shape[1:])), function(_by_rows(steps))
        )

    burn_in = None if observation.burn_in is None else apply(observation.burn_in)
    return observation._replace(observations=apply(observation.observations), burn_in=burn_in)


class Outcome(NamedTuple):
    """What followed an action, over one step or several."""

    reward: Tensor
    """The discounted sum of the rewards [B]."""
    discount: Tensor
    """The factor [B] on the value of `observation`; zero if the episode terminated."""
    observation: Tree
    mask: Tensor | None = None
    """The legal actions [B, K, A] at `observation`."""


class Batch(NamedTuple):
    """Samples from a replay memory, for one update."""

    observation: Tree
    """A row for each sample, or `Windows`."""
    action: Tensor
    """As `Branches` encodes them: for discrete actions, indices [B, K]."""
    outcome: Outcome
    """Over n steps."""
    weight: Tensor | None = None
    """Importance weights [B], if the memory gives any."""
    share: Tensor | None = None
    """For windows [B], with a mean of 1: zero for padding, and more in a short window."""
    mask: Tensor | None = None
    """The legal actions [B, K, A] at `observation`."""
    first_outcome: Outcome | None = None
    """With demonstrations and n above 1, the outcome over one step."""
    demonstrated: Tensor | None = None
    """With demonstrations, 1 for each of those and 0 for the agent's own steps [B]."""
    margin: Tensor | None = None
    """With demonstrations, the margin [B] of each of those."""

    def mean(self, values: Tensor) -> Tensor:
        """The mean of values [B] or [B, K] over the real samples."""
        return ops.mean(_scaled(values, self.share))

    def weighted_mean(self, losses: Tensor) -> Tensor:
        """The same with importance weights."""
        return self.mean(_scaled(losses, self.weight))

    def prepared(self, preprocess: Callable[[Tree], Tree] | None, legal: Tensor | None) -> "Batch":
        """The batch as a loss gets it: with its observations preprocessed, and its masks."""

        def ready(outcome: Outcome) -> Outcome:
            observation = _each_step(preprocess, outcome.observation)
            return Outcome(
                outcome.reward,
                outcome.discount,
                observation,
                legal if outcome.mask is None else outcome.mask,
            )

        return self._replace(
            observation=_each_step(preprocess, self.observation),
            outcome=ready(self.outcome),
            mask=legal if self.mask is None else self.mask,
            first_outcome=self.first_outcome and ready(self.first_outcome),
        )


def with_next_observations(batch: Batch) -> Tree:
    """A batch's observations and then those of its outcomes, for one pass through a network."""
    now, then = batch.observation, batch.outcome.observation
    if isinstance(now, Windows):
        return now._replace(rows=ops.concat([required(now.rows), then.rows]))
    return rearrange(lambda *both: ops.concat(both, 0), now, then)


class Assessment(NamedTuple):
    """What was made of a rollout's steps [B] before it was learned from."""

    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    value_target: Tensor


class RolloutBatch(NamedTuple):
    """Steps of a rollout, for one update."""

    observation: Tree
    """A row for each step, or `Windows`."""
    action: Tensor
    assessment: Assessment
    share: Tensor | None = None
    """If the batch is padded [B]: zero for the padding, with a mean of 1.

    A team's loss gets one for each agent [B, n], which is also zero where that is absent.
    """
    mask: Tensor | None = None
    """The legal actions [B, K, A]."""

    def mean(self, values: Tensor) -> Tensor:
        """The mean of values [B] or [B, K] over the real steps."""
        return ops.mean(_scaled(values, self.share))

    def prepared(
        self, preprocess: Callable[[Tree], Tree] | None, legal: Tensor | None
    ) -> "RolloutBatch":
        """The batch as a loss gets it: with its observations preprocessed, and its mask."""
        observation = _each_step(preprocess, self.observation)
        return self._replace(
            observation=observation, mask=legal if self.mask is None else self.mask
        )


def _scaled(values: Tensor, factors: Tensor | None) -> Tensor:
    if factors is None:
        return values
    return values * (factors if values.ndim == factors.ndim else factors[:, None])
