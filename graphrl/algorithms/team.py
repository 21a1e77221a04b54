"""What the teams that learn action values share, and the two that mix their agents' values."""

from typing import Any, ClassVar, Literal

from pydantic import PositiveInt

from graphrl import ops
from graphrl.algorithms.q_learning import QLearning
from graphrl.components.actions import greedy
from graphrl.components.batches import Batch, Outcome
from graphrl.components.fields import Fraction, Size
from graphrl.components.layers.defaults import default_network
from graphrl.components.losses import bellman
from graphrl.components.teams.mixers import MonotonicMixer, SumMixer
from graphrl.components.teams.networks import (
    AgentNetworks,
    AgentValues,
    SeparateNetworks,
    SharedNetwork,
    own_space,
)
from graphrl.components.values.base import Metrics
from graphrl.errors import BuildError
from graphrl.graph import Component, graph_fn, without_gradients
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches, Discrete, MultiDiscrete
from graphrl.spaces.team_codec import places_of_agents
from graphrl.tree import Tree


class TeamNetworks(Component, type=None):
    """The agents' own networks, and the part that values them together in training."""

    agents: AgentNetworks
    joint: Any


class TeamQLearning(QLearning, type=None):
    """Agents that act on their own observations, and are trained together on one reward."""

    for_teams: ClassVar[bool] = True
    unit_spans_return: ClassVar[bool] = False  # In the larger unit, QMIX's values run away.

    share_parameters: bool = True
    """One network for all agents, which is told each one's index. Else each has its own."""

    def joint_part(self) -> Component:
        """The part that values joint actions."""
        raise NotImplementedError

    def joint_value(self, networks: TeamNetworks, agents: AgentValues, action: Tensor) -> Tensor:
        """The team's value [B] of joint actions [B, n], by the online or the target networks."""
        raise NotImplementedError

    def compose(self, space: AnySpace, branches: Branches) -> None:
        for place in places_of_agents(branches):
            if not isinstance(own := place.branches.space, Discrete):
                problem = f"{self.type_name} needs a Discrete action space for each agent"
                raise BuildError(f"{problem}, but one has {own}; use ippo, mappo or happo")
        super().compose(space, branches)

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        self.sizes = branches.sizes.tolist()
        layers = default_network(own_space(space)) if self.network is None else self.network
        kind = SharedNetwork if self.share_parameters else SeparateNetworks
        return TeamNetworks(
            agents=kind.of(layers, self.output_layers(self.sizes)), joint=self.joint_part()
        )

    def q_values(self, observation: Tree) -> Tensor:
        return self.online.agents(observation).q

    def joint_q_values(self, observation: Tree, actions: Tensor) -> Tensor:
        """The team's values [J] of joint actions [J, n], at the first of the observations."""
        first = ops.zeros(actions.shape[:1], "int64")
        agents = AgentValues(*(ops.take(x, first) for x in self.online.agents(observation)))
        return self.joint_value(self.online, agents, actions)

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return super().value_functions() | {"joint_q_values": (MultiDiscrete(self.sizes),)}

    def look_ahead(self, outcome: Outcome) -> tuple[AgentValues, Tensor]:
        """The target agents' view of the next state, and the joint action to value there."""
        with without_gradients():
            following = self.target.agents(outcome.observation)
            ranking = self.q_values(outcome.observation) if self.double else following.q
        return following, greedy(ranking, outcome.mask)

    def td_target(self, outcome: Outcome) -> Tensor:
        """The target [B] for the team's value."""
        with without_gradients():
            following = self.joint_value(self.target, *self.look_ahead(outcome))
        return bellman(outcome.reward, outcome.discount, following)


class VDN(TeamQLearning):
    """The team's value is the sum of its agents' values (Sunehag et al. 2018)."""

    discount: Fraction = 0.95
    """The factor on each later step's reward."""
    dueling: bool = True
    """Separate streams for the state's value and the actions' advantages."""

    def joint_part(self) -> Component:
        return SumMixer()

    def joint_value(self, networks: TeamNetworks, agents: AgentValues, action: Tensor) -> Tensor:
        return networks.joint(ops.pick(agents.q, action), agents.state)

    @graph_fn
    def loss(self, batch: Batch) -> tuple[Tensor, tuple[Metrics, Tensor]]:
        now = self.online.agents(batch.observation)
        value = self.joint_value(self.online, now, batch.action)
        error = ops.check_shape(self.td_target(batch.outcome) - value, value.shape)[:, None]
        loss = batch.weighted_mean(error * error)
        metrics = {"loss": loss, "mean_q": batch.mean(value)}
        return loss, (metrics | {"td_errors": error, "q_values": now.q, "joint_q": value}, error)


class QMIX(VDN):
    """The team's value is a monotonic function of its agents' values (Rashid et al. 2018)."""

    discount: Fraction = 0.99
    """The factor on each later step's reward."""
    target_sync_updates: PositiveInt | None = 500
    """Updates between moves of the target network. With null there is none."""
    mixing_units: Size = 32
    """The width of the mixing network."""
    hypernetwork_units: list[Size] = [64]
    """The hidden layers of the networks that give its weights; none makes them linear."""
    mixing_weights: Literal["softmax", "abs"] = "softmax"
    """What keeps those weights positive. The paper's "abs" is unbounded, so values can run away."""

    def joint_value(self, networks: TeamNetworks, agents: AgentValues, action: Tensor) -> Tensor:
        scale = self.value_scale  # The mixer is a network too, so it works without units.
        chosen = scale.relative(ops.pick(agents.q, action))
        return scale.in_reward_units(networks.joint(chosen, agents.state))

    def joint_part(self) -> Component:
        return MonotonicMixer(
            units=self.mixing_units,
            hypernetwork_units=self.hypernetwork_units,
            weights=self.mixing_weights,
        )
