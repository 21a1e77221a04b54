"""Recurrent layers, with PyTorch's gate order. Their state belongs to the episode."""

from typing import ClassVar

import numpy as np

from graphrl import ops
from graphrl.components.fields import Size
from graphrl.components.layers.base import Expectation, Layer
from graphrl.components.layers.initializers import initializer
from graphrl.graph import EpisodeState, Variable, graph_fn, in_precision
from graphrl.graph.episodes import Timeline, with_episode_state
from graphrl.ops import Tensor
from graphrl.spaces import Box


class Recurrent(Layer, type=None):
    """Inputs [B, F] continue running episodes; [B, T, F] are episodes from their start."""

    gate_biases: ClassVar[tuple[float, ...]]
    state_vectors: ClassVar[int] = 1

    units: Size
    """The number of outputs."""

    def create_variables(self, inputs: Box) -> None:
        biases = np.repeat(self.gate_biases, self.units)
        self.kernel = Variable((inputs.shape[-1], len(biases)), initializer("glorot_uniform"))
        self.bias = Variable(biases.shape, lambda shape, rng: biases)
        self.recurrent_kernel = Variable((self.units, len(biases)), initializer("orthogonal"))
        self.recurrent_bias = Variable(biases.shape)
        self.state = EpisodeState((self.state_vectors * self.units,))

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:
            return self._rows(inputs)
        batch, steps, _ = inputs.shape
        rows = ops.reshape(ops.transpose(inputs, (1, 0, 2)), (steps * batch, -1))
        outputs, _ = with_episode_state({}, self._rows, rows, timeline=Timeline(steps))
        return ops.transpose(ops.reshape(outputs, (steps, batch, -1)), (1, 0, 2))

    def _rows(self, inputs: Tensor) -> Tensor:
        kernel, bias = self.recurrent_kernel.value, self.recurrent_bias.value

        def step(state: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
            output = state if self.state_vectors == 1 else state[:, : self.units]
            return self.cell(state, given, in_precision(ops.linear, output, kernel, bias))

        # The inputs' share of the gates is one product for all steps.
        given = in_precision(ops.linear, inputs, self.kernel.value, self.bias.value)
        return self.state.run(step, given)

    def cell(self, state: Tensor, given: Tensor, recalled: Tensor) -> tuple[Tensor, Tensor]:
        """The next state and the output, from the input's and last output's gate terms."""
        raise NotImplementedError

    def expects(self) -> Expectation:
        return "vector"

    def keeps_episode_state(self) -> bool:
        return True


class GRU(Recurrent):
    """A gated recurrent unit (Cho et al. 2014)."""

    gate_biases = (0, 0, 0)

    def cell(self, state: Tensor, given: Tensor, recalled: Tensor) -> tuple[Tensor, Tensor]:
        size = self.units
        gates = ops.sigmoid(given[:, :-size] + recalled[:, :-size])
        candidate = ops.tanh(given[:, -size:] + gates[:, :size] * recalled[:, -size:])
        state = candidate + gates[:, size:] * (state - candidate)
        return state, state


class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber 1997). The forget bias starts at 1."""

    gate_biases = (0, 1, 0, 0)
    state_vectors = 2

    def cell(self, state: Tensor, given: Tensor, recalled: Tensor) -> tuple[Tensor, Tensor]:
        size, gates = self.units, given + recalled
        write, keep, candidate, show = (gates[:, i * size : (i + 1) * size] for i in range(4))
        cell = ops.sigmoid(keep) * state[:, size:] + ops.sigmoid(write) * ops.tanh(candidate)
        output = ops.sigmoid(show) * ops.tanh(cell)
        return ops.concat([output, cell]), output
