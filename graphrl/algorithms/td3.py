"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018), for Box actions."""

from pydantic import NonNegativeFloat, PositiveInt

from graphrl import ops
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.q_actor_critic import QActorCritic
from graphrl.components import Constant, Critics, Exploration, GaussianNoise, Optimizer
from graphrl.components.batches import Batch, Outcome
from graphrl.components.fields import PositiveFraction
from graphrl.components.losses import bellman
from graphrl.components.optimizers import Delay, Parts
from graphrl.components.policies.networks import DeterministicPolicy
from graphrl.components.values.base import Metrics
from graphrl.graph import Component, graph_fn, without_gradients
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree


class _Networks(Component, type=None):
    policy: DeterministicPolicy
    critics: Critics


class TD3(QActorCritic):
    """A deterministic policy with twin critics and delayed updates (Fujimoto et al. 2018)."""

    exploration: Exploration | None = GaussianNoise(std=Constant(value=0.2))
    """How actions are varied while collecting."""
    target_noise: NonNegativeFloat = 0.2
    """The deviation of the noise on the target's action, as a share of half its range."""
    target_noise_limit: NonNegativeFloat = 0.5
    """That noise is clipped to plus and minus this."""
    policy_every_updates: PositiveInt = 2
    """Updates of the critics for each step of the policy."""
    target_sync_updates: PositiveInt | None = 1
    """Steps of the policy between moves of the target policy and critics."""
    target_sync_rate: PositiveFraction = 0.02
    """How far the target networks move: 1 is a copy, less is a Polyak average."""

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        self.refuse_discrete(branches)
        branches.check_bounded(str(self.type_name))
        self.delay = Delay(every_updates=self.policy_every_updates)
        return _Networks(
            policy=DeterministicPolicy.of(self.policy_layers(space), branches),
            critics=self.make_critics(space, branches),
        )

    def compose(self, space: AnySpace, branches: Branches) -> None:
        super().compose(space, branches)
        if self.target_sync is not None:
            self.target_sync.every_updates *= self.policy_every_updates

    def online_critics(self) -> Critics:
        critics: Critics = self.online.critics
        return critics

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return self.online.policy(observation)

    def td_target(self, outcome: Outcome) -> Tensor:
        """The target [B] for both critics, at a smoothed action."""
        critics, limit = self.target.critics, self.target_noise_limit
        with without_gradients():
            action = self.target.policy(outcome.observation)
            noise = ops.clip(self.target_noise * ops.random_normal(action.shape), -limit, limit)
            action = ops.clip(action + noise, -1, 1)
            values = critics(critics.features(outcome.observation), critics.move(action))
        return bellman(outcome.reward, outcome.discount, self.pessimistic(values))

    @graph_fn
    def loss(self, batch: Batch) -> LossResult:
        critics = self.online.critics
        values = critics(critics.features(batch.observation), critics.move(batch.action))
        loss, errors = self.critic_loss(batch, values, self.td_target(batch.outcome))
        metrics = {"critic_loss": loss, "mean_q": batch.mean(values[0]), "td_errors": errors}
        return loss, (metrics, errors / 2)

    def policy_loss(self, batch: Batch, action: Tensor, value: Tensor) -> Tensor:
        """From the policy's actions [B, width] and the first critic's values [B] of them."""
        return self.value_scale.weigh(-batch.mean(value), 1)

    def trained_parts(self) -> dict[Optimizer, Parts]:
        return self.critic_parts()

    def optimize(self, batch: Batch) -> tuple[Metrics, Tensor | None]:
        """The critics step, and then, if it is its turn, the policy."""
        values, errors = super().optimize(batch)
        policy, critics = self.online.policy, self.online.critics

        def objective() -> tuple[Tensor, None]:
            action = policy(batch.observation)
            with without_gradients():  # The gradient passes through the critic, to the policy.
                value = critics(critics.features(batch.observation), critics.move(action), 1)[0]
            return self.policy_loss(batch, action, value), None

        policy_loss = self.delay.minimize(objective, {self.optimizer: policy})
        return values | {"policy_loss": policy_loss}, errors
