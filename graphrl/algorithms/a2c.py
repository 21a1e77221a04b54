"""A2C and IMPALA."""

from pydantic import PositiveInt

from graphrl.algorithms.on_policy import OnPolicy
from graphrl.components import GAE, Adam, Advantages, Constant, Optimizer, RMSProp, VTrace
from graphrl.components.batches import Assessment, RolloutBatch
from graphrl.components.schedules import NonNegativeSchedule
from graphrl.components.values.base import Metrics
from graphrl.ops import Tensor


class A2C(OnPolicy, type="a2c"):
    """Advantage actor-critic: one policy-gradient step for each rollout (Mnih et al. 2016)."""

    rollout_steps: PositiveInt = 40
    """Steps that are learned from together, summed over all environments."""
    advantages: Advantages = GAE(decay=1)
    """How advantages and value targets are estimated."""
    optimizer: Optimizer = RMSProp(
        learning_rate=Constant(value=7e-4), epsilon=1e-5, max_grad_norm=0.5
    )
    """Trains the policy and the value function."""

    def policy_loss(
        self, log_prob: Tensor, batch: RolloutBatch, before: Assessment
    ) -> tuple[Tensor, Metrics]:
        return -before.advantage * log_prob, {}


class IMPALA(A2C):
    """A2C with V-trace, so that samplers need not wait for the learner (Espeholt et al. 2018)."""

    rollout_steps: PositiveInt = 512
    """Steps that are learned from together, summed over all environments."""
    advantages: Advantages = VTrace()
    """How advantages and value targets are estimated."""
    entropy_bonus: NonNegativeSchedule = Constant(value=0.01)
    """The weight of the policy's entropy: a number or a schedule."""
    optimizer: Optimizer = Adam(max_grad_norm=40)
    """Trains the policy and the value function."""
