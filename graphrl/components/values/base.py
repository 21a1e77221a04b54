"""What a Q-network says about an action, and how that is learned."""

from typing import Any, ClassVar, NamedTuple

from graphrl import ops
from graphrl.components.batches import Batch
from graphrl.components.losses import Huber, Loss, bellman
from graphrl.components.optimizers import Optimizer
from graphrl.components.values.heads import ActionHead
from graphrl.errors import BuildError
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.tree import Tree

Head = Any
"""The component that `Value.make_head` returned, online or target."""

Metrics = dict[str, Tensor]


class Estimate(NamedTuple):
    """One pass through a head."""

    q: Tensor
    """Expected returns [B, K, A]."""
    atoms: Tree = None
    """The distribution [B, K, A, N], in the value's own form."""
    levels: Tree = None
    """For quantiles, their levels [B, N] or [1, N]."""
    log_masses: Tree = None
    """For quantiles that are not equally likely, their log-probabilities [B, N]."""

    def at(self, action: Tensor) -> "Estimate":
        """The estimate for one action [B, K] in each branch, without the axis A."""
        atoms = None if self.atoms is None else ops.pick(self.atoms, action)
        return Estimate(ops.pick(self.q, action), atoms, self.levels, self.log_masses)

    def averaged(self) -> "Estimate":
        """The mean over branches, as a single branch."""
        atoms = None if self.atoms is None else ops.mean(self.atoms, 1, keepdims=True)
        return self._replace(q=ops.mean(self.q, 1, keepdims=True), atoms=atoms)


class Value(Component, type=None):
    """The form of a Q-network's output, and its loss. The weights are in the head that it makes."""

    default_type = "scalar"
    loss_name: ClassVar[str]
    bootstrap_ranks_actions: ClassVar[bool] = True
    """Whether `bootstrap` gives the same `q` as `estimate`, which saves a pass."""
    outputs_returns: ClassVar[bool] = False
    """Whether the output layers give returns, and not logits, so that they can be scaled."""

    def make_head(self, output: ActionHead) -> Head:
        """The head, from output layers that give one number for each action."""
        return output

    def estimate(self, head: Head, features: Tensor) -> Estimate:
        """The estimate that actions are chosen by."""
        raise NotImplementedError

    def predict(self, head: Head, features: Tensor) -> Estimate:
        """The estimate that the loss trains."""
        return self.estimate(head, features)

    def bootstrap(self, head: Head, features: Tensor, predicted: Estimate) -> Estimate:
        """The next state's estimate, which targets for `predicted` are made from."""
        return self.estimate(head, features)

    def loss(
        self, chosen: Estimate, following: Estimate, reward: Tensor, discount: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss [B, K], and signals [B, K] whose sizes sum to the priority of a sample."""
        raise NotImplementedError

    def distribution(self, head: Head, features: Tensor) -> tuple[Tensor, Tensor]:
        """Possible returns and their probabilities, which broadcast to [B, K, A, N]."""
        raise NotImplementedError

    def own_optimizers(self) -> dict[Optimizer, Component]:
        """Parts of this component that `own_loss` trains, by their optimizers."""
        return {}

    def own_loss(
        self, head: Head, features: Tensor, chosen: Estimate, batch: Batch
    ) -> tuple[Tensor, Metrics] | None:
        """A loss whose gradient reaches only those parts, and its metrics."""
        return None


class Scalar(Value):
    """One expected return for each action (Mnih et al. 2015)."""

    loss_name = "td_loss"
    outputs_returns = True

    penalty: Loss = Huber()
    """The loss on the TD error: "huber", "squared" or a component."""

    @graph_fn
    def estimate(self, head: Head, features: Tensor) -> Estimate:
        return Estimate(head(features))

    @graph_fn
    def loss(
        self, chosen: Estimate, following: Estimate, reward: Tensor, discount: Tensor
    ) -> tuple[Tensor, Tensor]:
        error = ops.check_shape(bellman(reward, discount, following.q) - chosen.q, chosen.q.shape)
        losses = self.penalty(error)
        if losses.shape != error.shape:  # Else importance weights would not meet their samples.
            name = type(self.penalty).__name__
            raise BuildError(f"{name} must give a loss for each error, not their sum or mean")
        return losses, error

    @graph_fn
    def distribution(self, head: Head, features: Tensor) -> tuple[Tensor, Tensor]:
        return head(features)[..., None], ops.zeros((1,)) + 1
