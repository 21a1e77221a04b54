"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

from pydantic import PositiveInt

from graphrl import ops, tree
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.q_actor_critic import split_at_action
from graphrl.algorithms.sac import SAC
from graphrl.components import Adam, BatchNorm, BatchRenorm, Constant, Dense, Layer, Optimizer
from graphrl.components.batches import Batch, with_next_observations
from graphrl.components.fields import Size, TargetSteps
from graphrl.components.layers.containers import Features
from graphrl.components.losses import bellman
from graphrl.components.optimizers import Delay, Parts
from graphrl.components.values.base import Metrics
from graphrl.graph import Component, graph_fn, without_gradients
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches


class CrossQ(SAC, type="crossq"):
    """SAC with batch renormalisation in place of target networks (Bhatt et al. 2024)."""

    normalization: BatchNorm = BatchRenorm(epsilon=1e-3)
    """Goes before each of the last dense layers of the policy and the critics, outputs included."""
    policy_every_updates: PositiveInt = 3
    """Updates of the critics for each step of the policy and the temperature."""
    optimizer: Optimizer = Adam(learning_rate=Constant(value=1e-3), beta1=0.5)
    """Trains the policy; copies of it train the critics and the temperature."""
    n_step: TargetSteps = 1
    """How many steps of real rewards a target sums before it bootstraps."""
    batch_size: Size = 256
    """Steps, or windows of steps, for each update."""
    target_sync_updates: None = None
    """There are no target networks."""

    def _normalized(self, layers: list[Layer]) -> list[Layer]:
        """The layers with a norm before each dense one, and one for the output layer."""
        normalized: list[Layer] = []
        for layer in layers:
            normalized += [self.normalization.clone(), layer] if type(layer) is Dense else [layer]
        return [*normalized, self.normalization.clone()]

    def policy_layers(self, space: AnySpace) -> list[Layer]:
        first, last = split_at_action(super().policy_layers(space))
        return [Features(layers=first), *self._normalized(last)]

    def critic_layers(self, space: AnySpace) -> tuple[list[Layer], list[Layer]]:
        shared, own = super().critic_layers(space)
        return shared, self._normalized(own)

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        self.delay = Delay(every_updates=self.policy_every_updates)
        return super().assemble(space, branches)

    @graph_fn
    def loss(self, batch: Batch) -> LossResult:
        critics, outcome, count = self.online, batch.outcome, batch.action.shape[0]
        temperature = self.fixed_temperature()
        with without_gradients():
            next_action, entropy, _ = self.soft_action(outcome.observation, outcome.mask)
        # One pass, so that the statistics are those of both the stored and the policy's actions.
        actions = tree.map_leaves(
            lambda *both: ops.concat(both, 0), critics.move(batch.action), next_action
        )
        values = critics(critics.features(with_next_observations(batch)), actions)
        following = self.soft_value(ops.stop_gradient(values[:, count:]), temperature * entropy)
        target = bellman(outcome.reward, outcome.discount, following)
        loss, errors = self.critic_loss(batch, values[:, :count], target)
        metrics = {"critic_loss": loss, "temperature": temperature, "entropy": batch.mean(entropy)}
        metrics |= {"mean_q": batch.mean(values[0, :count]), "td_errors": errors}
        return loss, (metrics, errors / 2)

    def trained_parts(self) -> dict[Optimizer, Parts]:
        return self.critic_parts()

    def optimize(self, batch: Batch) -> tuple[Metrics, Tensor | None]:
        """The critics step, and then, if it is their turn, the policy and the temperature."""
        values, errors = super().optimize(batch)
        normal = ops.random_normal(batch.action.shape)  # A delayed step cannot draw.

        def objective() -> tuple[Tensor, None]:
            with without_gradients():
                features = self.online.features(batch.observation)
            temperature = self.fixed_temperature()
            own, of_temperature, _ = self.policy_losses(batch, features, temperature, normal)
            return own + of_temperature, None

        policy_loss = self.delay.minimize(objective, self.policy_parts())
        return values | {"policy_loss": policy_loss}, errors
