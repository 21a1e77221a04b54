"""QTRAN's joint value networks, and the losses that tie the agents to them (Son et al. 2019)."""

from graphrl import ops
from graphrl.components.actions import only_legal
from graphrl.components.teams.networks import AgentValues, each_agent, perceptron, with_ids
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Dict


def mean_over_agents(values: Tensor, alive: Tensor) -> Tensor:
    """The mean of [B, n] over the agents that are present; 0 if none is."""
    return ops.sum(values * alive, 1) / ops.clip(ops.sum(alive, 1), 1, alive.shape[1])


class JointValue(Component, type=None):
    """QTRAN-base: one value [B] for a joint action."""

    units: int

    def create_variables(self, agents: Dict, action: object) -> None:
        self.encoder = perceptron([self.units], self.units)
        self.network = perceptron([self.units] * 2, self.outputs(agents))
        self.state_value = perceptron([self.units] * 2, 1)

    def outputs(self, agents: Dict) -> int:
        return 1

    def encode(self, agents: AgentValues, action: Tensor) -> Tensor:
        """Each agent's features together with its action [B, n, E]."""
        given = ops.concat([agents.hidden, ops.one_hot(action, agents.q.shape[-1])])
        return each_agent(self.encoder, given) * agents.alive[..., None]

    @graph_fn
    def __call__(self, agents: AgentValues, action: Tensor) -> Tensor:
        return self.network(ops.concat([agents.state, ops.sum(self.encode(agents, action), 1)]))[
            :, 0
        ]

    def estimates(self, joint: Tensor, action: Tensor, alive: Tensor) -> tuple[Tensor, Tensor]:
        """The values [B, m] that the output gives the joint action, and which of them count."""
        return joint[:, None], alive[:, :1] * 0 + 1

    def optimal_loss(self, now: AgentValues, best: Tensor, joint: Tensor, v: Tensor) -> Tensor:
        """L_opt [B], from the output for the greedy joint action."""
        gap = self.gap(now, best, joint, v)
        return gap * gap

    def other_loss(
        self, now: AgentValues, action: Tensor, joint: Tensor, v: Tensor, mask: Tensor
    ) -> Tensor:
        """L_nopt [B], from the output for the action taken."""
        shortfall = ops.relu(-self.gap(now, action, joint, v))
        return shortfall * shortfall

    def gap(self, now: AgentValues, action: Tensor, joint: Tensor, v: Tensor) -> Tensor:
        """D: the agents' summed values, less the joint value, plus V."""
        return ops.sum(ops.pick(now.q, action), 1) - ops.stop_gradient(joint) + v


class CounterfactualValues(JointValue, type=None):
    """QTRAN-alt: the joint value [B, n, A] if one agent chose otherwise and the others did not."""

    def outputs(self, agents: Dict) -> int:
        return (agents["q"].shape or ())[-1]

    @graph_fn
    def __call__(self, agents: AgentValues, action: Tensor) -> Tensor:
        encoded = self.encode(agents, action)
        others = ops.sum(encoded, 1, keepdims=True) - encoded
        state = agents.state[:, None] + ops.zeros((action.shape[1], 1))
        return each_agent(self.network, with_ids(ops.concat([state, agents.hidden, others])))

    def estimates(self, joint: Tensor, action: Tensor, alive: Tensor) -> tuple[Tensor, Tensor]:
        return ops.pick(joint, action), alive

    def optimal_loss(self, now: AgentValues, best: Tensor, joint: Tensor, v: Tensor) -> Tensor:
        gap = ops.pick(self.gap(now, best, joint, v), best)
        return mean_over_agents(gap * gap, now.alive)

    def other_loss(
        self, now: AgentValues, action: Tensor, joint: Tensor, v: Tensor, mask: Tensor
    ) -> Tensor:
        least = ops.max(only_legal(-self.gap(now, action, joint, v), mask), -1)
        return mean_over_agents(least * least, now.alive)

    def gap(self, now: AgentValues, action: Tensor, joint: Tensor, v: Tensor) -> Tensor:
        chosen = ops.pick(now.q, action)
        others = ops.sum(chosen, 1, keepdims=True) - chosen + v[:, None]
        return now.q + others[..., None] - ops.stop_gradient(joint)
