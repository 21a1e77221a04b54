"""Deep Q-learning and its whole family."""

from pydantic import PositiveInt

from graphrl import ops
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.q_learning import QLearning
from graphrl.components import DQfD, Scalar, Squared, Value
from graphrl.components.actions import greedy
from graphrl.components.batches import Batch, Outcome
from graphrl.components.fields import TargetSteps
from graphrl.components.layers.containers import Features
from graphrl.components.layers.defaults import default_network
from graphrl.components.losses import only_gradient
from graphrl.components.optimizers import Optimizer, Parts
from graphrl.components.values.base import Estimate
from graphrl.components.values.heads import QNetwork
from graphrl.graph import Component, graph_fn, without_gradients
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree


class DQN(QLearning):
    """Deep Q-learning (Mnih et al. 2015). Each variant is a field, and all of them combine."""

    value: Value = Scalar(penalty=Squared())
    """What is learned about an action: its expected return, or the distribution of returns."""
    shared_branch_target: bool = True
    """For composite actions: all branches learn from the mean of their next values."""
    demonstrations: DQfD | None = None
    """Learn from demonstrations too."""
    dueling: bool = True
    """Separate streams for the state's value and the actions' advantages."""
    n_step: TargetSteps = 3
    """How many steps of real rewards a target sums before it bootstraps."""
    target_sync_updates: PositiveInt | None = 50
    """Updates between moves of the target network. With null there is none."""

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        self.averages_branches = self.shared_branch_target and branches.shape[0] > 1
        layers = default_network(space) if self.network is None else self.network
        head = self.value.make_head(self.output_layers(branches.sizes.tolist()))
        return QNetwork(network=Features(layers=layers), head=head)

    def has_scaled_values(self) -> bool:
        return self.value.outputs_returns

    def q_values(self, observation: Tree) -> Tensor:
        return self.value.estimate(self.online.head, self.online.features(observation)).q

    def target_q_values(self, observation: Tree) -> Tensor:
        """The target network's values [B, K, A]. No gradient flows through them."""
        with without_gradients():
            return self.value.estimate(self.target.head, self.target.features(observation)).q

    def return_distribution(self, observation: Tree) -> tuple[Tensor, Tensor]:
        return self.value.distribution(self.online.head, self.online.features(observation))

    def td_loss(self, chosen: Estimate, outcome: Outcome) -> tuple[Tensor, Tensor]:
        """The loss [B, K] and the errors against the target that an outcome gives."""
        with without_gradients():
            features = self.target.features(outcome.observation)
            following = self.value.bootstrap(self.target.head, features, chosen)
            if self.double:
                ranking = self.q_values(outcome.observation)
            elif self.value.bootstrap_ranks_actions:
                ranking = following.q
            else:
                ranking = self.value.estimate(self.target.head, features).q
            following = following.at(greedy(ranking, outcome.mask))
        following = following.averaged() if self.averages_branches else following
        return self.value.loss(chosen, following, outcome.reward, outcome.discount)

    @graph_fn
    def loss(self, batch: Batch) -> LossResult:
        head, features = self.online.head, self.online.features(batch.observation)
        predicted = self.value.predict(head, features)
        chosen = predicted.at(batch.action)
        losses, errors = self.td_loss(chosen, batch.first_outcome or batch.outcome)
        loss = batch.weighted_mean(losses)
        metrics = {"mean_q": batch.mean(ops.stop_gradient(chosen.q)), self.value.loss_name: loss}
        metrics |= {"td_errors": errors, "q_values": predicted.q}
        if (dqfd := self.demonstrations) is not None and batch.demonstrated is not None:
            if batch.first_outcome is not None:
                metrics["n_step_loss"] = batch.weighted_mean(self.td_loss(chosen, batch.outcome)[0])
                loss = loss + dqfd.n_step_weight * metrics["n_step_loss"]
            metrics["margin_loss"] = batch.weighted_mean(dqfd.margin_loss(predicted.q, batch))
            loss = loss + dqfd.margin_weight * metrics["margin_loss"]
            loss = loss + dqfd.l2_weight * dqfd.l2_loss(self.online)
            bonus = dqfd.priority_bonus * batch.demonstrated[:, None]
            errors = ops.concat([errors, bonus])
        metrics["loss"] = loss
        if own := self.value.own_loss(head, features, chosen, batch):
            loss, metrics = loss + only_gradient(own[0]), metrics | own[1]
        return loss, (metrics, errors)

    def trained_parts(self) -> dict[Optimizer, Parts]:
        return {self.optimizer: self.online, **self.value.own_optimizers()}
