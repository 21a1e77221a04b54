"""What a memory gives back."""

from collections.abc import Callable
from typing import NamedTuple

from graphrl.ops import Tensor
from graphrl.tree import Tree


class Outcome(NamedTuple):
    """What followed an action, over one step or several."""

    reward: Tensor
    """The discounted sum of the rewards [B]."""
    discount: Tensor
    """The factor [B] on the value of `observation`; zero if the episode terminated."""
    observation: Tree
    mask: Tensor = None
    """The legal actions [B, K, A] at `observation`, or None if all are."""


class Batch(NamedTuple):
    """Samples for one update. What an agent does not use is None."""

    observation: Tree
    action: Tensor
    """Indices [B, K]."""
    outcome: Outcome
    """Over n steps."""
    weight: Tensor = None
    """Importance weights [B]."""
    mask: Tensor = None
    """The legal actions [B, K, A] at `observation`."""
    first_outcome: Outcome | None = None
    """Over one step."""
    demonstrated: Tensor = None
    """1 for a demonstration and 0 for the agent's own step [B]."""
    margin: Tensor = None
    """The margin [B] of a demonstration."""

    def map_observations(self, function: Callable[[Tree], Tree]) -> "Batch":
        """The batch with a function applied to all its observations."""
        outcome, first = (
            x and x._replace(observation=function(x.observation))
            for x in (self.outcome, self.first_outcome)
        )
        observation = function(self.observation)
        return self._replace(observation=observation, outcome=outcome, first_outcome=first)  # type: ignore[arg-type]
