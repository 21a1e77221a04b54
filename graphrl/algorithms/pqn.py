"""PQN (Gallici et al. 2024)."""

from typing import Annotated, Any

from pydantic import Field, PositiveInt

from graphrl import ops
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.q_learning import check_discrete
from graphrl.algorithms.rollout import Appraisal, Passes, RolloutAlgorithm
from graphrl.components import Adam, EpsilonGreedy, Exploration, Linear, Optimizer
from graphrl.components.actions import greedy, only_legal
from graphrl.components.batches import RolloutBatch
from graphrl.components.fields import Fraction, Size
from graphrl.components.layers.containers import Features
from graphrl.components.layers.defaults import default_network, with_layer_norm
from graphrl.components.losses import bellman
from graphrl.components.memories.transitions import Transition
from graphrl.components.policies.advantages import Trajectories
from graphrl.components.values.heads import ActionHead, QNetwork
from graphrl.graph import Component, graph_fn, with_episode_state
from graphrl.graph.episodes import States
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree


class PQN(RolloutAlgorithm):
    """Q(lambda) on rollouts, with no replay and no target network (Gallici et al. 2024)."""

    rollout_steps: PositiveInt = 512
    """Steps that are learned from together, summed over all environments."""
    decay: Fraction = 0.85
    """Lambda: 0 gives one-step targets, and 1 whole returns."""
    epochs: Annotated[int, Field(gt=0, le=1000)] = 8
    """How often a rollout is gone through."""
    batch_size: Size = 64
    """Steps, or with a recurrent network windows of steps, for each update."""
    exploration: Exploration = EpsilonGreedy(epsilon=Linear(start=1, end=0.05, steps="20%"))
    """How actions are varied while collecting."""
    optimizer: Optimizer = Adam(learning_rate=Linear(start=3e-3, end=0), max_grad_norm=10)
    """Trains the network."""

    @classmethod
    def hidden_layers(cls, units: int) -> list[dict[str, Any]]:
        return [{"type": "dense", "units": units}, {"type": "layer_norm", "activation": "relu"}]

    def passes(self) -> Passes:
        return Passes(self.epochs, self.batch_size)

    def compose(self, space: AnySpace, branches: Branches) -> None:
        check_discrete(self, branches)
        super().compose(space, branches)
        self.explore_with(self.exploration)

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        layers = with_layer_norm(default_network(space)) if self.network is None else self.network
        head = ActionHead(
            sizes=branches.sizes.tolist(), in_reward_units=self.value_scale.in_reward_units
        )
        return QNetwork(network=Features(layers=layers), head=head)

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return {"q_values": ()}

    def q_values(self, observation: Tree) -> Tensor:
        """The values [B, K, A] that actions are chosen by."""
        return self.online.head(self.online.features(observation))

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return greedy(self.q_values(observation), mask)

    def appraise(self, step: Transition, states: States) -> Appraisal:
        if states:
            _, states = with_episode_state(states, self.q_values, step.observation)
        following, _ = with_episode_state(states, self.q_values, step.next_observation)
        best = ops.mean(ops.max(only_legal(following, step.next_mask), 2), 1)
        unused = ops.zeros(best.shape)
        return Appraisal(unused, unused, best)

    @graph_fn
    def targets(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        # G = r + discount * (decay * G' + (1 - decay) * max Q'); at an end, decay is 0.
        decay = self.decay * ops.cast(steps.goes_on(), "float32")
        one_step = bellman(steps.reward, steps.discount, (1 - decay) * steps.next_value)
        returns = steps.accumulate(one_step, decay * steps.discount)
        return returns - steps.value, returns

    @graph_fn
    def loss(self, batch: RolloutBatch) -> LossResult:
        q_values = self.q_values(batch.observation)
        chosen = ops.pick(q_values, batch.action)
        errors = batch.assessment.value_target[:, None] - chosen
        loss = batch.mean(0.5 * errors * errors)
        values = {"td_errors": errors, "q_values": q_values}
        return self.value_scale.weigh(loss), (
            {"loss": loss, "mean_q": batch.mean(chosen)} | values,
            None,
        )
