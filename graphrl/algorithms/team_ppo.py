"""What IPPO, MAPPO and HAPPO share: PPO with an axis for the agents, some of whom may be absent."""

from typing import Annotated, ClassVar

from pydantic import Field

from graphrl import ops, tree
from graphrl.algorithms.base import AnyBatch
from graphrl.algorithms.on_policy import explained_variance, standardized
from graphrl.algorithms.ppo import PPO
from graphrl.algorithms.rollout import Appraisal, RolloutAlgorithm
from graphrl.components import GAE, Adam, Advantages, Constant, Linear
from graphrl.components.batches import Assessment, RolloutBatch
from graphrl.components.fields import Fraction, Size
from graphrl.components.memories.rollouts import Minibatches
from graphrl.components.memories.transitions import Transition
from graphrl.components.optimizers import Optimizer, Parts
from graphrl.components.policies.advantages import Trajectories
from graphrl.components.schedules import NonNegativeSchedule
from graphrl.components.teams.networks import own_space
from graphrl.components.teams.policies import TeamPolicy, presence
from graphrl.graph import graph_fn
from graphrl.graph.episodes import States
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.spaces.team_codec import places_of_agents
from graphrl.tree import Tree


class TeamPPO(PPO, type=None):
    """PPO for each agent of a team. A subclass assembles the value function."""

    for_teams: ClassVar[bool] = True

    discount: Fraction = 0.95
    """The factor on each later step's reward."""
    share_parameters: bool = True
    """One network for all agents, which is told each one's index. Else each has its own."""
    optimizer: Optimizer = Adam(
        learning_rate=Linear(start=2e-3, end=0), epsilon=1e-5, max_grad_norm=0.5
    )
    """Copies of it train each policy and the value function."""
    advantages: Advantages = GAE(decay=0.8)
    """How advantages and value targets are estimated."""
    value_optimizer: Optimizer | None = None
    """Trains the value function's own layers. By default a copy of `optimizer` does."""
    normalize_advantages: bool = True
    """Give each agent's advantages zero mean and unit variance over the rollout."""
    entropy_bonus: NonNegativeSchedule = Constant(value=0.01)
    """The weight of the policy's entropy: a number or a schedule."""
    epochs: Annotated[int, Field(gt=0, le=1000)] = 5
    """How often a rollout is gone through."""
    batch_size: Size = 256
    """Steps of the whole team, or with a recurrent network windows of steps, for each update."""

    def compose_preprocessors(self, branches: Branches) -> None:
        super().compose_preprocessors(branches)
        self.agent_count = len(places_of_agents(branches))

    def compose(self, space: AnySpace, branches: Branches) -> None:
        super().compose(space, branches)
        self.appraisal_shape = (self.agent_count,)
        policies = 1 if self.share_parameters else self.agent_count
        self.policy_optimizers = [self.optimizer.clone() for _ in range(policies)]
        self.critic_optimizer = self.value_optimizer or self.optimizer.clone()

    def team_policy(self, space: AnySpace, branches: Branches) -> TeamPolicy:
        """The agents' policies, for `assemble`."""
        layers = self.layers_for(own_space(space))
        return TeamPolicy.of(layers, branches, self.distribution, self.share_parameters)

    def policy_parts(self, agent: int) -> dict[Optimizer, Parts]:
        """The optimizer of an agent's policy, with what it trains."""
        policy = self.online.policy
        if self.share_parameters:
            return {self.policy_optimizers[0]: policy}
        own = [policy.network.part_of(agent), policy.head_of(agent)]
        return {self.policy_optimizers[agent]: own}

    def critic_parts(self) -> dict[Optimizer, Parts]:
        """The same for the value function."""
        parts = self.online.value_network, *self.online.value_outputs
        return {self.critic_optimizer: [part for part in parts if part is not None]}

    def trained_parts(self) -> dict[Optimizer, Parts]:
        parts = self.critic_parts()
        for agent in range(self.agent_count):
            parts |= self.policy_parts(agent)
        return parts

    def appraise(self, step: Transition, states: States) -> Appraisal:
        """An absent agent's log-probability is zero, so its ratio is always 1."""
        appraisal = super().appraise(step, states)
        return appraisal._replace(log_prob=appraisal.log_prob * presence(step.observation))

    def present_in(self, observations: Tree, steps: int) -> Tensor:
        """Who is present [N, n], in the rollout's column of observations or of next ones."""
        return ops.cast(self.rollouts.first(observations["alive"], steps), "float32")

    @graph_fn
    def targets(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        shape = steps.value.shape
        estimates = super().targets(_one_for_each_agent(steps))
        advantage, value_target = (ops.reshape(x, shape) for x in estimates)
        present = self.present_in(self.rollouts.columns.observation, shape[0])
        if self.normalize_advantages:
            advantage = standardized(advantage, as_share(present, ops.mean(present, 0)), (0,))
        return advantage * present, value_target

    @graph_fn
    def rollout_metrics(self, assessment: Assessment) -> Tensor:
        present = self.present_in(self.rollouts.columns.observation, assessment.value.shape[0])
        columns = assessment.value, assessment.value_target, present
        return explained_variance(*(ops.reshape(x, (-1,)) for x in columns))[None]

    def gather(self, chosen: Minibatches, assessment: Assessment) -> RolloutBatch:
        # The advantages are normalised already.
        return RolloutAlgorithm.gather(self, chosen, assessment)

    def prepared(self, batch: AnyBatch) -> RolloutBatch:
        """With a share for each agent, which leaves absent ones out of every mean."""
        counts = presence(batch.observation)
        counts = counts if batch.share is None else counts * batch.share[:, None]
        return super().prepared(batch)._replace(share=batch_share(counts))


def as_share(counts: Tensor, mean: Tensor) -> Tensor:
    """Counts over their mean. If all are zero, they stay so."""
    return counts / ops.maximum(mean, 1e-12)


def batch_share(counts: Tensor) -> Tensor:
    """Counts with a mean of 1 over a whole batch, of which each replica has a part."""
    return as_share(counts, ops.mean_over_replicas(ops.mean(counts)))


def _one_for_each_agent(steps: Trajectories) -> Trajectories:
    """The steps [N] of a team of n as N * n steps of single agents."""
    count, agents = steps.value.shape

    def spread(x: Tensor) -> Tensor:
        return ops.reshape(x, (count, -1)) + ops.zeros((count, agents))

    each = steps._replace(
        reward=spread(steps.reward),
        discount=spread(steps.discount),
        successor=ops.reshape(steps.successor, (count, -1)) * agents + ops.arange(agents),
        # What follows a step depends on the actions of all.
        log_ratio=spread(ops.sum(steps.log_ratio, 1)),
    )
    return tree.map_leaves(lambda x: ops.reshape(x, (-1,)), each)
