"""C51: returns as probabilities on a fixed grid (Bellemare et al. 2017)."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from graphrl import ops
from graphrl.components.losses import per_sample
from graphrl.components.values.base import Estimate, Head, Value
from graphrl.components.values.heads import ActionHead
from graphrl.graph import graph_fn
from graphrl.ops import Tensor


def project(probabilities: Tensor, reward: Tensor, discount: Tensor, support: np.ndarray) -> Tensor:
    """The distribution [B, K, N] of reward + discount * Z, split between neighbouring atoms."""
    atoms, spacing = len(support), float(support[-1] - support[0]) / (len(support) - 1)
    # After a terminal step all atoms land on the reward, so any distribution will do but a NaN.
    probabilities = ops.where(per_sample(discount, probabilities) > 0, probabilities, 1 / atoms)
    returns = reward[:, None] + discount[:, None] * ops.constant(support)
    positions = ops.clip((returns - float(support[0])) / spacing, 0, atoms - 1)
    distances = positions[..., None] - ops.constant(np.arange(atoms, dtype=np.float32))
    return probabilities @ ops.relu(1 - ops.abs(distances))


class C51(Value, type="c51"):
    """A categorical distribution of returns over evenly spaced atoms (Bellemare et al. 2017)."""

    loss_name = "cross_entropy"

    atoms: Annotated[int, Field(ge=2, le=4096)] = 51
    """The number of atoms."""
    v_min: float = -10.0
    """The least return. The range must cover the task's discounted returns."""
    v_max: float = 10.0
    """The greatest return."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min ({self.v_min}) should be below v_max ({self.v_max})")
        return self

    def make_head(self, output: ActionHead) -> Head:
        self.support = np.linspace(self.v_min, self.v_max, self.atoms, dtype=np.float32)
        output.atoms = self.atoms
        return output

    @graph_fn
    def estimate(self, head: Head, features: Tensor) -> Estimate:
        probabilities = ops.exp(ops.log_softmax(head(features)))
        return Estimate(ops.sum(probabilities * ops.constant(self.support), -1), probabilities)

    @graph_fn
    def predict(self, head: Head, features: Tensor) -> Estimate:
        logs = ops.log_softmax(head(features))
        return Estimate(ops.sum(ops.exp(logs) * ops.constant(self.support), -1), logs)

    @graph_fn
    def loss(
        self, chosen: Estimate, following: Estimate, reward: Tensor, discount: Tensor
    ) -> tuple[Tensor, Tensor]:
        loss = -ops.sum(project(following.atoms, reward, discount, self.support) * chosen.atoms, -1)
        return loss, loss / loss.shape[1]

    @graph_fn
    def distribution(self, head: Head, features: Tensor) -> tuple[Tensor, Tensor]:
        return ops.constant(self.support), self.estimate(head, features).atoms
