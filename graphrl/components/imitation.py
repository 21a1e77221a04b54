"""Learning from demonstrations."""

import functools
import operator

from pydantic import NonNegativeFloat, NonNegativeInt

from graphrl import ops
from graphrl.components.batches import Batch
from graphrl.components.losses import large_margin
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spec import Spec
from graphrl.spec_files import FilePath
from graphrl.tensor import required


class Demonstrations(Component):
    """Episodes to learn from, which stay in the memory for good."""

    file: FilePath | None = None
    """Demonstrations saved by `graphrl.demonstrations.save`, relative to the spec."""
    minari: str | None = None
    """The id of a Minari dataset on this machine."""
    pretrain_updates: NonNegativeInt = 0
    """Updates on the demonstrations alone, before the first environment step."""

    @classmethod
    def accepts(cls, candidate: type[Spec]) -> bool:
        # Only DQN has a use for the fields that DQfD adds.
        return issubclass(candidate, cls) and issubclass(candidate, DQfD) == issubclass(cls, DQfD)


class DQfD(Demonstrations, type="dqfd"):
    """Deep Q-learning from demonstrations (Hester et al. 2018): its loss terms and its data."""

    margin: float = 0.8
    """For steps without their own. A negative margin means "avoid this action"."""
    margin_weight: NonNegativeFloat = 1.0
    """The weight of the large-margin loss."""
    n_step_weight: NonNegativeFloat = 1.0
    """The weight of the n-step loss beside the 1-step loss, if `n_step` is above 1."""
    l2_weight: NonNegativeFloat = 1e-5
    """The weight of the sum of all squared parameters."""
    priority_bonus: NonNegativeFloat = 1.0
    """Added to the priority of demonstrations, in a prioritized memory."""

    @graph_fn
    def margin_loss(self, q_values: Tensor, batch: Batch) -> Tensor:
        """The large-margin loss [B, K], which is zero for the agent's own steps."""
        hinge = large_margin(q_values, batch.action, required(batch.margin), batch.mask)
        return hinge * required(batch.demonstrated)[:, None]

    def l2_loss(self, network: Component) -> Tensor:
        """The sum of the network's squared parameters."""
        squares = (ops.sum(v.value * v.value) for v in network.variables() if v.trainable)
        return functools.reduce(operator.add, squares)
