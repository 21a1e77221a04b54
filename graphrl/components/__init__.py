"""The built-in components. Importing them makes their types known to JSON specs."""

from graphrl.components.actions import greedy, only_legal
from graphrl.components.batches import Assessment, Batch, Outcome, RolloutBatch, in_order
from graphrl.components.explorations import (
    EpsilonGreedy,
    Exploration,
    GaussianNoise,
    OrnsteinUhlenbeck,
    random_choices,
)
from graphrl.components.imitation import Demonstrations, DQfD
from graphrl.components.layers.activations import Activation, activate
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import PerKey, Residual, Sequential
from graphrl.components.layers.convolution import Conv2d, Pool2d
from graphrl.components.layers.dense import Dense, Embedding, LayerNorm, NoisyDense
from graphrl.components.layers.encoding import Concatenate, Image
from graphrl.components.layers.initializers import initializer
from graphrl.components.layers.recurrent import GRU, LSTM
from graphrl.components.layers.training import BatchNorm, BatchRenorm, Dropout
from graphrl.components.losses import Huber, Loss, Squared, bellman
from graphrl.components.memories.hindsight import Hindsight
from graphrl.components.memories.memory import Memory, Sample
from graphrl.components.memories.replay import Prioritized, Replay
from graphrl.components.memories.transitions import Transition
from graphrl.components.optimizers import SGD, Adam, Optimizer, RMSProp
from graphrl.components.policies.advantages import GAE, Advantages, VTrace
from graphrl.components.policies.continuous import Beta, Continuous, Normal, SquashedNormal
from graphrl.components.policies.critics import Critics
from graphrl.components.policies.distributions import Bernoulli, Categorical, Distribution
from graphrl.components.policies.networks import Policy
from graphrl.components.policies.product import Product
from graphrl.components.preprocessors.images import Crop, GrayScale, Resize
from graphrl.components.preprocessors.selection import Select
from graphrl.components.preprocessors.shapes import Flatten, OneHot, Reshape, Transpose
from graphrl.components.preprocessors.stateful import FrameStack, Standardize
from graphrl.components.preprocessors.values import Binarize, Clip, ConvertType, Scale
from graphrl.components.schedules import (
    ByRunLength,
    Constant,
    Exponential,
    Linear,
    Polynomial,
    Schedule,
)
from graphrl.components.target_sync import TargetSync
from graphrl.components.values.base import Scalar, Value
from graphrl.components.values.categorical import C51
from graphrl.components.values.fqf import FQF
from graphrl.components.values.quantiles import IQN, QR

__all__ = [
    "C51",
    "FQF",
    "GAE",
    "GRU",
    "IQN",
    "LSTM",
    "QR",
    "SGD",
    "Activation",
    "Adam",
    "Advantages",
    "Assessment",
    "Batch",
    "BatchNorm",
    "BatchRenorm",
    "Bernoulli",
    "Beta",
    "Binarize",
    "ByRunLength",
    "Categorical",
    "Clip",
    "Concatenate",
    "Constant",
    "Continuous",
    "Conv2d",
    "ConvertType",
    "Critics",
    "Crop",
    "DQfD",
    "Demonstrations",
    "Dense",
    "Distribution",
    "Dropout",
    "Embedding",
    "EpsilonGreedy",
    "Exploration",
    "Exponential",
    "Flatten",
    "FrameStack",
    "GaussianNoise",
    "GrayScale",
    "Hindsight",
    "Huber",
    "Image",
    "Layer",
    "LayerNorm",
    "Linear",
    "Loss",
    "Memory",
    "NoisyDense",
    "Normal",
    "OneHot",
    "Optimizer",
    "OrnsteinUhlenbeck",
    "Outcome",
    "PerKey",
    "Policy",
    "Polynomial",
    "Pool2d",
    "Prioritized",
    "Product",
    "RMSProp",
    "Replay",
    "Reshape",
    "Residual",
    "Resize",
    "RolloutBatch",
    "Sample",
    "Scalar",
    "Scale",
    "Schedule",
    "Select",
    "Sequential",
    "Squared",
    "SquashedNormal",
    "Standardize",
    "TargetSync",
    "Transition",
    "Transpose",
    "VTrace",
    "Value",
    "activate",
    "bellman",
    "greedy",
    "in_order",
    "initializer",
    "only_legal",
    "random_choices",
]
