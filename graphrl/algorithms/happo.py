"""HAPPO (Kuba et al. 2022)."""

import functools
from typing import NamedTuple, cast

from graphrl import ops
from graphrl.algorithms.mappo import MAPPO
from graphrl.algorithms.rollout import Appraisal
from graphrl.algorithms.team_ppo import batch_share
from graphrl.components.batches import Assessment, RolloutBatch
from graphrl.components.optimizers import descend, joint_norm
from graphrl.components.values.base import Metrics
from graphrl.ops import Tensor


class Turn(NamedTuple):
    """The fields of an `Assessment` [N, n], and whose turn it is."""

    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    """The paper's M: the team's advantage, times the ratios of the agents that had their turn."""
    value_target: Tensor
    agent: Tensor
    """The one that learns now, in each row [N]."""
    is_last: Tensor
    """[N]: whether all the others have learned."""


class HAPPO(MAPPO):
    """Agents take PPO's step in turn, each allowing for those before it (Kuba et al. 2022)."""

    share_parameters: bool = False
    """One network for all agents, which voids the paper's guarantee. Else each has its own."""
    random_order: bool = True
    """Draw the agents' order anew for each rollout."""

    def go_through(self, assessment: Assessment, replicas: int) -> Tensor:
        first, (count, agents) = cast(Turn, assessment), assessment.log_prob.shape
        order = ops.random_permutations(1, agents)[0] if self.random_order else ops.arange(agents)

        def take_turn(advantage: Tensor, agent: Tensor) -> tuple[Tensor, Tensor]:
            rows = ops.zeros((count,), "int64") + agent
            turn = first._replace(advantage=advantage, agent=rows, is_last=rows == order[-1])
            metrics = MAPPO.go_through(self, cast(Assessment, turn), replicas)
            log_prob = ops.concat([part.log_prob for part in self.appraisals(count)], 0)
            ratio = ops.exp(ops.pick(log_prob - assessment.log_prob, rows))
            return advantage * ratio[:, None], metrics

        return ops.scan(take_turn, assessment.advantage, order)[1][-1]

    def optimize(self, batch: RolloutBatch) -> tuple[Metrics, None]:
        turn = cast(Turn, batch.assessment)
        steps = [functools.partial(self.step_policy, batch, i) for i in range(self.agent_count)]
        loss, metrics, policy_norm = ops.switch(turn.agent[0], steps)

        def critic_loss(value: Tensor) -> tuple[Tensor, Metrics]:
            value_loss = batch.mean(self.value_loss(value, batch.assessment))
            weighted = self.value_weight * self.value_scale.weigh(value_loss)
            return weighted, {"value_loss": value_loss, "values": value}

        # The critic depends on no policy, so it shares the last agent's batches.
        weighted, more, critic_norm = ops.cond(
            turn.is_last[0],
            lambda: descend(
                lambda: critic_loss(self.state_value(batch.observation)), self.critic_parts()
            ),
            lambda: (*critic_loss(turn.value), ops.zeros(())),
        )
        norm = joint_norm([policy_norm, critic_norm])
        return {"loss": loss + weighted} | metrics | more | {"gradient_norm": norm}, None

    def step_policy(self, batch: RolloutBatch, agent: int) -> tuple[Tensor, Metrics, Tensor]:
        """One step on an agent's clipped objective, over the steps in which it is present."""
        policy = self.online.policy
        present = cast(Tensor, batch.share)[:, agent]
        own = batch._replace(
            action=batch.action[:, policy.places[agent].columns],
            assessment=Assessment(*(x[:, agent] for x in batch.assessment[:4])),
            share=batch_share(present),
        )

        def loss() -> tuple[Tensor, Metrics]:
            parameters = policy.of_agent(agent, batch.observation, batch.mask)
            return self.actor_loss(policy.head_of(agent).distribution, parameters, own)

        return descend(loss, self.policy_parts(agent))

    def estimate(self, parts: list[Appraisal]) -> Assessment:
        assessment = super().estimate(parts)
        first = ops.zeros(assessment.value.shape[:1], "int64")
        return cast(Assessment, Turn(*assessment, agent=first, is_last=first == 0))

    def updates_in(self, amount: int) -> int:
        return self.agent_count * super().updates_in(amount)
