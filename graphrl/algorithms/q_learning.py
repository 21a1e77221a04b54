"""What the algorithms share that choose discrete actions by their values."""

from graphrl.algorithms.base import Algorithm, LossResult
from graphrl.algorithms.off_policy import OffPolicy
from graphrl.components import (
    Adam,
    Constant,
    EpsilonGreedy,
    Exploration,
    Layer,
    Linear,
    NoisyDense,
    Optimizer,
)
from graphrl.components.actions import greedy
from graphrl.components.batches import Batch
from graphrl.components.fields import Size
from graphrl.components.values.heads import ActionHead
from graphrl.errors import BuildError
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree


def check_discrete(algorithm: Algorithm, branches: Branches) -> None:
    """Refuse an action space in which there is no best action to look up."""
    if not branches.is_discrete:
        problem = f"{algorithm.type_name} needs discrete actions, but the space is {branches.space}"
        raise BuildError(f"{problem}; use ppo or sac")


class QLearning(OffPolicy, type=None):
    """Acts greedily on action values. A subclass defines `assemble`, `q_values` and `loss`."""

    auto_scale: bool = True
    """Make learning independent of the units of observations and rewards."""
    head: list[Layer] = []
    """Hidden layers before the output layer. Each dueling stream has its own copy."""
    dueling: bool = False
    """Separate streams for the state's value and the actions' advantages."""
    double: bool = True
    """The online network chooses the next action and the target network values it."""
    exploration: Exploration = EpsilonGreedy(epsilon=Linear(start=1, end=0.05, steps="10%"))
    """How actions are varied while collecting. With noisy layers, the default epsilon is 0."""
    optimizer: Optimizer = Adam(learning_rate=Linear(start=1e-3, end=0), max_grad_norm=10)
    """Trains the online network. A copy of it trains any other weights that the loss uses."""
    batch_size: Size = 64
    """Steps, or windows of steps, for each update."""

    def model_post_init(self, context: object) -> None:
        if "exploration" not in self.model_fields_set and self.noise() is not None:
            self.exploration = EpsilonGreedy(epsilon=Constant(value=0))

    def noise(self) -> float | None:
        """The initial sigma of the last noisy layer, if there is one."""
        sigmas = [part.sigma for part in self.walk() if isinstance(part, NoisyDense)]
        return sigmas[-1] if sigmas else None

    def output_layers(self, sizes: list[int]) -> ActionHead:
        """A head with a value for each action of branches of these sizes."""
        return ActionHead(
            sizes=sizes,
            hidden=self.head,
            dueling=self.dueling,
            noise=self.noise(),
            in_reward_units=self.value_scale.in_reward_units,
        )

    def has_scaled_values(self) -> bool:
        return True

    def weighed_loss(self, batch: Batch) -> LossResult:
        loss, details = self.loss(batch)
        return self.value_scale.weigh(loss), details

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return {"q_values": (), "return_distribution": ()}

    def compose(self, space: AnySpace, branches: Branches) -> None:
        self.refuse_episode_state("head")
        check_discrete(self, branches)
        super().compose(space, branches)

    def q_values(self, observation: Tree) -> Tensor:
        """The values [B, K, A] that actions are chosen by."""
        raise NotImplementedError

    def return_distribution(self, observation: Tree) -> tuple[Tensor, Tensor]:
        """Possible returns and their probabilities, which broadcast to [B, K, A, N]."""
        values = self.q_values(observation)[..., None]
        return values, values * 0 + 1

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return greedy(self.q_values(observation), mask)
