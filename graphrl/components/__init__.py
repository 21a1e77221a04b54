"""The built-in components. Importing them makes their types known to JSON specs."""

from graphrl.components.explorations import EpsilonGreedy, Exploration
from graphrl.components.imitation import DQfD
from graphrl.components.layers.activations import Activation, activate
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import PerKey, Residual, Sequential
from graphrl.components.layers.convolution import Conv2d, Pool2d
from graphrl.components.layers.dense import Dense, Embedding, LayerNorm, NoisyDense
from graphrl.components.layers.encoding import Concatenate, Image
from graphrl.components.layers.initializers import initializer
from graphrl.components.layers.recurrent import GRU, LSTM
from graphrl.components.losses import Huber, Loss, Squared
from graphrl.components.memories.replay import Memory, Prioritized, Replay
from graphrl.components.optimizers import SGD, Adam, Optimizer, RMSProp
from graphrl.components.preprocessors.images import Crop, GrayScale, Resize
from graphrl.components.preprocessors.shapes import Flatten, OneHot, Reshape, Transpose
from graphrl.components.preprocessors.stateful import FrameStack, Standardize
from graphrl.components.preprocessors.values import Binarize, Clip, ConvertType, Scale
from graphrl.components.schedules import Constant, Exponential, Linear, Polynomial, Schedule
from graphrl.components.target_sync import TargetSync
from graphrl.components.values.base import Scalar, Value
from graphrl.components.values.categorical import C51
from graphrl.components.values.fqf import FQF
from graphrl.components.values.quantiles import IQN, QR

__all__ = [
    "C51",
    "FQF",
    "GRU",
    "IQN",
    "LSTM",
    "QR",
    "SGD",
    "Activation",
    "Adam",
    "Binarize",
    "Clip",
    "Concatenate",
    "Constant",
    "Conv2d",
    "ConvertType",
    "Crop",
    "DQfD",
    "Dense",
    "Embedding",
    "EpsilonGreedy",
    "Exploration",
    "Exponential",
    "Flatten",
    "FrameStack",
    "GrayScale",
    "Huber",
    "Image",
    "Layer",
    "LayerNorm",
    "Linear",
    "Loss",
    "Memory",
    "NoisyDense",
    "OneHot",
    "Optimizer",
    "PerKey",
    "Polynomial",
    "Pool2d",
    "Prioritized",
    "RMSProp",
    "Replay",
    "Reshape",
    "Residual",
    "Resize",
    "Scalar",
    "Scale",
    "Schedule",
    "Sequential",
    "Squared",
    "Standardize",
    "TargetSync",
    "Transpose",
    "Value",
    "activate",
    "initializer",
]
