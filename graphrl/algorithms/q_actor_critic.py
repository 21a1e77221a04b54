"""What SAC, TD3 and their relatives share: a policy that climbs its critics' action values."""

import itertools

from pydantic import NonNegativeInt, PositiveInt

from graphrl import ops
from graphrl.algorithms.off_policy import OffPolicy
from graphrl.components import Adam, Constant, Critics, Dense, Layer, Optimizer
from graphrl.components.batches import Batch
from graphrl.components.fields import PositiveFraction, Size, TargetSteps
from graphrl.components.layers.defaults import default_network
from graphrl.components.optimizers import Parts
from graphrl.errors import BuildError
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree

_HIDDEN = Dense(units=256, activation="relu")


def split_at_action(layers: list[Layer]) -> tuple[list[Layer], list[Layer]]:
    """A network's first layers, and the dense ones that it ends with."""
    count = len([*itertools.takewhile(lambda x: type(x) is Dense, reversed(layers))])
    return layers[: len(layers) - count], layers[len(layers) - count :]


class QActorCritic(OffPolicy, type=None):
    """A policy beside critics of actions, each with an optimizer of its own."""

    auto_scale: bool = True
    """Make learning independent of the units of observations and rewards."""
    critic_network: list[Layer] | None = None
    """Each critic's layers after the action joins. By default the last dense ones of `network`."""
    optimizer: Optimizer = Adam(learning_rate=Constant(value=1e-3))
    """Trains the policy; copies of it train the critics and any temperature."""
    critic_optimizer: Optimizer | None = None
    """Trains the critics, in place of that copy."""
    n_step: TargetSteps = 3
    """How many steps of real rewards a target sums before it bootstraps."""
    batch_size: Size = 128
    """Steps, or windows of steps, for each update."""
    warmup_steps: NonNegativeInt | None = None
    """Random steps before the first update. Null: 100 n², for n action elements up to 10."""
    update_every_steps: PositiveInt = 1
    """Steps between rounds of updates."""
    target_sync_updates: PositiveInt | None = 1
    """Updates between moves of the target critics."""
    target_sync_rate: PositiveFraction = 0.01
    """How far the target networks move: 1 is a copy, less is a Polyak average."""

    def policy_layers(self, space: AnySpace) -> list[Layer]:
        """The policy's hidden layers."""
        return default_network(space, _HIDDEN) if self.network is None else self.network

    def critic_layers(self, space: AnySpace) -> tuple[list[Layer], list[Layer]]:
        """The layers that the critics share, and each one's own, before which the action joins."""
        self.refuse_episode_state("critic_network")
        shared, last = split_at_action(QActorCritic.policy_layers(self, space))
        own = (last or [_HIDDEN] * 2) if self.critic_network is None else self.critic_network
        return shared, own

    def has_scaled_values(self) -> bool:
        return True

    def make_critics(self, space: AnySpace, branches: Branches) -> Critics:
        """The twin critics."""
        scale = self.value_scale.in_reward_units
        return Critics.of(*self.critic_layers(space), branches, in_reward_units=scale)

    def refuse_discrete(self, branches: Branches) -> None:
        """Refuse an action space that has choices."""
        if branches.real.size:
            raise BuildError(f"{self.type_name} needs Box actions, not {branches.space}; use sac")

    def compose(self, space: AnySpace, branches: Branches) -> None:
        self.critic_optimizer = (self.critic_optimizer or self.optimizer).clone()
        super().compose(space, branches)

    def online_critics(self) -> Critics:
        """The critics that are trained."""
        critics: Critics = self.online
        return critics

    def critic_parts(self) -> dict[Optimizer, Parts]:
        """The critics, by their optimizer."""
        assert self.critic_optimizer is not None
        return {self.critic_optimizer: self.online_critics()}

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of all critics' values, and each one's errors [B, critics]."""
        errors = ops.transpose(target - values, (1, 0))
        return self.value_scale.weigh(batch.weighted_mean(errors * errors)), errors

    def critic_encoder(self) -> Layer:
        return self.online_critics().encoder

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return {"action_value": (self.branches.encoded_space,)}

    def pessimistic(self, values: Tensor) -> Tensor:
        """One value [B] from those of all critics: the lower of the two."""
        return ops.minimum(values[0], values[1])

    def action_value(self, observation: Tree, action: Tensor) -> Tensor:
        """The critics' value [B] of encoded actions."""
        critics = self.online_critics()
        return self.pessimistic(critics(critics.features(observation), critics.move(action)))
