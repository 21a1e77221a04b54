"""MAPPO (Yu et al. 2022)."""

from graphrl.algorithms.team_ppo import TeamPPO
from graphrl.components.layers.containers import Features
from graphrl.components.teams.layers import StateLayers
from graphrl.components.teams.policies import TeamActorCritic
from graphrl.errors import SpecError
from graphrl.graph import Component
from graphrl.spaces import AnySpace, Branches


class MAPPO(TeamPPO):
    """PPO for each agent, with one critic of the team's global state (Yu et al. 2022)."""

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        if self.shared_value:
            raise SpecError(
                "cannot be true, as the critic sees more than an agent", ("shared_value",)
            )
        layers = self.value_layers_for(StateLayers.input_space(space))
        critic = StateLayers(network=Features(layers=layers)).clone()
        return TeamActorCritic.of(
            self.team_policy(space, branches), critic, 1, self.value_scale.in_reward_units
        )
