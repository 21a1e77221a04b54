"""QTRAN (Son et al. 2019)."""

from typing import Literal

from pydantic import NonNegativeFloat

from graphrl import ops
from graphrl.algorithms.team import TeamNetworks, TeamQLearning
from graphrl.components.actions import greedy
from graphrl.components.batches import Batch
from graphrl.components.fields import Size
from graphrl.components.losses import bellman
from graphrl.components.teams.networks import AgentValues
from graphrl.components.teams.transformation import (
    CounterfactualValues,
    JointValue,
    mean_over_agents,
)
from graphrl.components.values.base import Metrics
from graphrl.graph import Component, graph_fn, without_gradients
from graphrl.ops import Tensor


class QTRAN(TeamQLearning):
    """The agents' summed values are fitted to a free joint value (Son et al. 2019)."""

    variant: Literal["base", "alt"] = "base"
    """"alt" has a counterfactual value for each agent, and a stricter loss on other actions."""
    joint_units: Size = 64
    """The width of the encoder, the joint network and the state value."""
    opt_weight: NonNegativeFloat = 1.0
    """The weight of the loss at the greedy joint action."""
    nopt_weight: NonNegativeFloat = 1.0
    """The weight of the loss at the other joint actions."""

    def joint_part(self) -> Component:
        return (JointValue if self.variant == "base" else CounterfactualValues)(
            units=self.joint_units
        )

    def joint_value(self, networks: TeamNetworks, agents: AgentValues, action: Tensor) -> Tensor:
        output = self.joint_output(networks, agents, action)
        return mean_over_agents(*networks.joint.estimates(output, action, agents.alive))

    def joint_output(self, networks: TeamNetworks, agents: AgentValues, action: Tensor) -> Tensor:
        """What the online or the target joint network gives, in the reward's units."""
        return self.value_scale.in_reward_units(networks.joint(agents, action))

    def sample_losses(self, batch: Batch, now: AgentValues) -> dict[str, Tensor]:
        """The three losses and the joint value, each [B]."""
        joint = self.online.joint
        output, best = self.joint_output(self.online, now, batch.action), greedy(now.q, batch.mask)
        with without_gradients():
            fixed = now._replace(hidden=ops.stop_gradient(now.hidden))
            output_at_best = self.joint_output(self.online, fixed, best)
        following, next_action = self.look_ahead(batch.outcome)
        with without_gradients():
            ahead = self.joint_output(self.target, following, next_action)
        future, present = joint.estimates(ahead, next_action, following.alive)
        # An agent that has left takes the mean of those still there.
        future = ops.where(present > 0, future, mean_over_agents(future, present)[:, None])
        values, counted = joint.estimates(output, batch.action, now.alive)
        errors = bellman(batch.outcome.reward, batch.outcome.discount, future) - values
        v = self.value_scale.in_reward_units(joint.state_value(now.state)[:, 0])
        return {
            "td_loss": mean_over_agents(errors * errors, counted),
            "opt_loss": joint.optimal_loss(now, best, output_at_best, v),
            "nopt_loss": joint.other_loss(now, batch.action, output, v, batch.mask),
            "q": mean_over_agents(ops.stop_gradient(values), counted),
        }

    @graph_fn
    def loss(self, batch: Batch) -> tuple[Tensor, tuple[Metrics, Tensor]]:
        now = self.online.agents(batch.observation)
        losses = self.sample_losses(batch, now)
        value = losses.pop("q")
        metrics = {"mean_q": batch.mean(value)}
        metrics |= {name: batch.weighted_mean(values) for name, values in losses.items()}
        constraints = (
            self.opt_weight * metrics["opt_loss"] + self.nopt_weight * metrics["nopt_loss"]
        )
        metrics["loss"] = loss = metrics["td_loss"] + constraints
        error = ops.sqrt(ops.stop_gradient(losses["td_loss"]))[:, None]
        return loss, (metrics | {"td_errors": error, "q_values": now.q, "joint_q": value}, error)
