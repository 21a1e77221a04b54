"""What a memory gives back."""

from collections.abc import Callable
from typing import NamedTuple

from graphrl import ops, tree
from graphrl.graph import without_gradients
from graphrl.graph.episodes import States, Timeline, with_episode_state
from graphrl.ops import Tensor
from graphrl.tree import Tree


class Windows(NamedTuple):
    """Observations with the steps that led to them, for networks that remember."""

    observations: Tree
    """Consecutive ones [S, B, ...] from each of B windows."""
    rows: Tensor
    """Which of those S * B, counted along time first, the samples are; None for all."""
    burn_in: Tree = None
    """The observations [P, B, ...] before the windows, which only set up the state."""
    started: Tensor = None
    """[P, B]: false where those lie before the episode's start."""
    recalls: Tensor = None
    """[S, B]: true where a step starts from its `recorded` state."""
    recorded: States | None = None
    """The states [S, B, ...] that were acted from."""


def _by_rows(observations: Tree) -> Tree:
    return tree.map_leaves(lambda x: ops.reshape(x, (-1, *x.shape[2:])), observations)


def in_order(network: Callable[[Tree], Tree], observation: Tree) -> Tree:
    """Apply a network to plain observations or to `Windows`. Either way, a row for each sample."""
    if not isinstance(observation, Windows):
        return network(observation)
    states: States = {}
    if observation.burn_in is not None:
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
    if observation.rows is None:
        return outputs
    return tree.map_leaves(lambda x: ops.take(x, observation.rows), outputs)


def _each_step(function: Callable[[Tree], Tree], observation: Tree) -> Tree:
    """Apply a function that does not remember, and keep the form."""
    if not isinstance(observation, Windows):
        return function(observation)

    def apply(steps: Tree) -> Tree:
        leading = tree.leaves(steps)[0].shape[:2]
        return tree.map_leaves(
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
    mask: Tensor = None
    """The legal actions [B, K, A] at `observation`, or None if all are."""


class Assessment(NamedTuple):
    """What was made of a rollout's steps [B] before it was learned from."""

    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    value_target: Tensor


class Batch(NamedTuple):
    """Samples for one update. What an agent does not use is None."""

    observation: Tree
    """A row for each sample, or `Windows`."""
    action: Tensor
    """As `Branches` encodes them: for discrete actions, indices [B, K]."""
    outcome: Outcome
    """Over n steps. A rollout has an `assessment` in its place."""
    weight: Tensor = None
    """Importance weights [B]."""
    share: Tensor = None
    """[B], with a mean of 1: zero for the padding of a window, and more in a short window."""
    mask: Tensor = None
    """The legal actions [B, K, A] at `observation`."""
    first_outcome: Outcome | None = None
    """Over one step."""
    demonstrated: Tensor = None
    """1 for a demonstration and 0 for the agent's own step [B]."""
    margin: Tensor = None
    """The margin [B] of a demonstration."""
    assessment: Assessment | None = None

    def mean(self, values: Tensor) -> Tensor:
        """The mean of values [B] or [B, K] over the real samples."""
        return ops.mean(_scaled(values, self.share))

    def weighted_mean(self, losses: Tensor) -> Tensor:
        """The same with importance weights."""
        return self.mean(_scaled(losses, self.weight))

    def map_observations(self, function: Callable[[Tree], Tree]) -> "Batch":
        """The batch with a function applied to each observation in it."""

        def mapped(outcome: Outcome) -> Outcome:
            return outcome._replace(observation=_each_step(function, outcome.observation))

        return self._replace(
            observation=_each_step(function, self.observation),
            outcome=self.outcome and mapped(self.outcome),
            first_outcome=self.first_outcome and mapped(self.first_outcome),
        )


def _scaled(values: Tensor, factors: Tensor) -> Tensor:
    if factors is None:
        return values
    return values * (factors if values.ndim == 1 else factors[:, None])
