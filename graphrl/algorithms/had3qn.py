"""HAD3QN (Zhong et al. 2024)."""

import math
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from graphrl import ops
from graphrl.algorithms.team import TeamNetworks, TeamQLearning
from graphrl.components import Adam, Dense, Layer, Optimizer
from graphrl.components.actions import greedy
from graphrl.components.batches import Batch, in_order
from graphrl.components.fields import PositiveFraction
from graphrl.components.layers.containers import Features
from graphrl.components.optimizers import descend, joint_norm
from graphrl.components.teams.joint_critic import JointCritic, joint_index, sequential_targets
from graphrl.components.teams.networks import AgentValues
from graphrl.components.values.base import Metrics
from graphrl.errors import BuildError
from graphrl.graph import Component
from graphrl.ops import Tensor
from graphrl.spaces.team_codec import MAX_JOINT_ACTIONS
from graphrl.tensor import required


class HAD3QN(TeamQLearning, type="had3qn"):
    """Agents learn in turn from a central critic of all joint actions (Zhong et al. 2024)."""

    share_parameters: bool = False
    """One network and one step for all agents. Else each has its own network and optimizer."""
    double: bool = False
    """The online agents choose the next action, in place of the target agents."""
    dueling: bool = True
    """Separate streams for the state's value and the advantages, in the agents and the critic."""
    target_sync_updates: PositiveInt | None = 1
    """Updates between moves of the target networks."""
    target_sync_rate: PositiveFraction = 0.005
    """How far the target networks move: 1 is a copy, less is a Polyak average."""
    critic_network: list[Layer] = [
        Dense(units=128, activation="relu"),
        Dense(units=128, activation="relu"),
    ]
    """The critic's hidden layers. `head` follows them too."""
    critic_optimizer: Optimizer = Adam(max_grad_norm=10)
    """Trains the critic. `optimizer` trains the agents."""
    mode: Literal["replay", "greedy"] = "replay"
    """Train the stored action, or as the authors' code does the greedy one, which can lock in."""
    random_order: bool = True
    """Draw the agents' order anew for each update."""

    def joint_part(self) -> Component:
        if (count := math.prod(self.sizes)) > MAX_JOINT_ACTIONS:
            raise BuildError(
                f"the critic would need an output for each of {count:,} joint actions; "
                f"the limit is {MAX_JOINT_ACTIONS:,}. qmix and qtran have none."
            )
        self.refuse_episode_state("critic_network")
        self.optimizers = [self.optimizer.clone() for _ in self.sizes]
        return JointCritic(
            network=Features(layers=self.critic_network), head=self.output_layers([count])
        ).clone()

    def joint_value(self, networks: TeamNetworks, agents: AgentValues, action: Tensor) -> Tensor:
        return ops.pick(networks.joint(agents.state), joint_index(action, self.sizes))

    def order(self) -> Tensor:
        """The agents' turns [n] in this update."""
        count = len(self.sizes)
        if not self.random_order:
            return ops.constant(np.arange(count))
        return ops.argsort(ops.random_uniform((count,)))

    def errors(self, batch: Batch) -> Tensor:
        value = self.joint_value(self.online, self.online.agents(batch.observation), batch.action)
        return (self.td_target(batch.outcome) - value)[:, None]

    def optimize(self, batch: Batch) -> tuple[Metrics, Tensor]:
        agents, critic = self.online.agents, self.online.joint
        state, alive = in_order(agents.context, batch.observation)
        target = self.td_target(batch.outcome)

        def critic_loss() -> tuple[Tensor, Tensor]:
            value = ops.pick(critic(state), joint_index(batch.action, self.sizes))
            loss = batch.weighted_mean((target - value) * (target - value))
            return self.value_scale.weigh(loss), value

        critic_value, value, critic_norm = descend(critic_loss, {self.critic_optimizer: critic})
        action = batch.action
        if self.mode == "greedy":
            action = greedy(self.q_values(batch.observation), batch.mask)
        targets = sequential_targets(
            critic(state), action, required(batch.mask), alive, self.order(), self.sizes
        )

        # No target depends on an agent's step, so all the steps can come from one backward pass.
        def agent_loss() -> tuple[Tensor, tuple[Tensor, Tensor]]:
            q = self.q_values(batch.observation)
            errors = (targets - ops.pick(q, action)) * alive
            loss = batch.weighted_mean(errors * errors)
            total = loss if self.share_parameters else loss * len(self.sizes)
            return self.value_scale.weigh(total), (loss, q)

        members = [agents] if self.share_parameters else agents.members
        parts = dict(zip(self.optimizers, members, strict=False))
        _, (loss, q), agent_norm = descend(agent_loss, parts)
        metrics = {
            "loss": loss + critic_value,
            "agent_loss": loss,
            "critic_loss": critic_value,
            "mean_q": batch.mean(value),
            "gradient_norm": joint_norm([critic_norm, agent_norm]),
        }
        error = (target - value)[:, None]
        return metrics | {"td_errors": error, "q_values": q, "joint_q": value}, error
