"""IPPO (de Witt et al. 2020)."""

from typing import ClassVar, Literal

from graphrl import ops
from graphrl.algorithms.team_ppo import TeamPPO, as_share
from graphrl.components.policies.advantages import Trajectories
from graphrl.components.teams.layers import AgentLayers
from graphrl.components.teams.networks import own_space
from graphrl.components.teams.policies import TeamActorCritic
from graphrl.graph import Component
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.spaces.team_codec import CUT_OFF


class IPPO(TeamPPO):
    """Independent PPO: each agent's critic sees only its own observation (de Witt et al. 2020)."""

    uses_global_state: ClassVar[bool] = False

    reward: Literal["own", "team"] = "own"
    """What each agent maximises: its own reward, which suits any game, or the mean of all."""

    def compose_preprocessors(self, branches: Branches) -> None:
        super().compose_preprocessors(branches)
        self.reward_shape = (self.agent_count,) if self.reward == "own" else ()

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        layers = self.value_layers_for(own_space(space))
        critics = AgentLayers.of(layers, self.agent_count, self.share_parameters)
        return TeamActorCritic.of(
            self.team_policy(space, branches),
            None if self.shared_value else critics,
            groups=1 if self.share_parameters else self.agent_count,
            in_reward_units=self.value_scale.in_reward_units,
        )

    def targets(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        count, columns = steps.value.shape[0], self.rollouts.columns
        stays = self.present_in(columns.next_observation, count)
        if self.reward == "own":
            # An agent's own episode ends when it leaves. It has a future only if it was cut off.
            is_cut = self.rollouts.first(columns.next_observation[CUT_OFF], count)
            discount = steps.discount[:, None] * ops.where(is_cut, 1.0, stays)
            successor = ops.where(stays > 0, steps.successor[:, None], ops.arange(count)[:, None])
            return super().targets(steps._replace(discount=discount, successor=successor))
        # The team's return goes on without it, and the others' critics tell what that is worth.
        value = _filled_in(steps.value, self.present_in(columns.observation, count))
        next_value = _filled_in(steps.next_value, stays)
        return super().targets(steps._replace(value=value, next_value=next_value))


def _filled_in(values: Tensor, present: Tensor) -> Tensor:
    """Values [N, n], with the mean over the present agents for each absent one."""
    share = as_share(present, ops.mean(present, 1, keepdims=True))
    return ops.where(present > 0, values, ops.mean(share * values, 1, keepdims=True))
