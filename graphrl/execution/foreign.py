"""Layers that wrap a framework's own models. Each trains on that framework's backend alone."""

import copy
import threading
from typing import Any, ClassVar

import numpy as np

from graphrl import ops, tree
from graphrl.errors import BuildError, import_extra
from graphrl.execution.choosing import load_backend
from graphrl.graph import Component, Variable, graph_fn
from graphrl.graph.frame import current_builder
from graphrl.graph.provenance import origin_of, tag
from graphrl.spaces import Box
from graphrl.tensor import Native

# To call a module with other weights, PyTorch swaps them into it. So replicas must take turns.
_ONE_CALL_AT_A_TIME = threading.RLock()


class Foreign(Component, type=None):
    """The model's weights become variables here, so the model itself is never changed.

    It always runs in inference mode, so dropout is off and its own statistics stay as they are.
    """

    library: ClassVar[str]

    model: Any = None
    """The model, in Python. To name one in JSON, subclass this and define `make`."""

    def make(self, inputs: Box) -> Any:
        """The model for inputs from this space."""
        if self.model is None:
            advice = "load it with Agent.load(folder, spec=...), or subclass it and define make"
            raise BuildError(f"JSON cannot hold the wrapped model; {advice}")
        return self.model

    def adopt(self, weights: dict[str, np.ndarray], fixed: dict[str, np.ndarray]) -> None:
        """Make variables of the model's trained and other arrays."""

        def variable(array: np.ndarray, trainable: bool) -> Variable:
            return Variable(
                array.shape, lambda *_: array, trainable=trainable, dtype=array.dtype.name
            )

        self.weights = {name: variable(array, True) for name, array in weights.items()}
        self.fixed = {name: variable(array, False) for name, array in fixed.items()}

    def apply(self, weights: dict[str, Native], fixed: dict[str, Native], inputs: Native) -> Native:
        """The model's output, on the framework's tensors."""
        raise NotImplementedError

    @graph_fn
    def __call__(self, inputs: Native) -> Native:
        weights, fixed = tree.map_leaves(
            lambda variable: variable.value, (self.weights, self.fixed)
        )
        if not isinstance(inputs, np.ndarray):
            return self.apply(weights, fixed, inputs)
        constant = load_backend(self.library).primitives["constant"]  # Building, or on the host.
        given = weights, fixed, inputs
        outputs = self.apply(*tree.map_leaves(constant, given)).numpy()
        return outputs if ops.active.get().builder is None else tag(outputs, origin_of(given))


class TorchModule(Foreign):
    """A `torch.nn.Module` as a layer, for the torch backend."""

    library = "torch"

    def create_variables(self, inputs: Box) -> None:
        torch = self.torch = import_extra("torch", "torch")
        with torch.random.fork_rng([]):
            seed = int(current_builder().generator(self).integers(2**31))
            torch.default_generator.manual_seed(seed)  # The CPU's alone, as only that is forked.
            self.module = copy.deepcopy(self.make(inputs)).cpu().eval()
        tensors = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        arrays = {name: x.detach().numpy() for name, x in tensors.items()}
        weights = {name: x for name, x in arrays.items() if tensors[name].requires_grad}
        self.adopt(weights, {name: x for name, x in arrays.items() if name not in weights})

    def apply(self, weights: dict[str, Native], fixed: dict[str, Native], inputs: Native) -> Native:
        with _ONE_CALL_AT_A_TIME:
            return self.torch.func.functional_call(self.module, weights | fixed, (inputs,))


class KerasLayer(Foreign):
    """A Keras layer or model as a layer, for the tensorflow backend."""

    library = "tensorflow"

    def create_variables(self, inputs: Box) -> None:
        constant = load_backend(self.library).primitives["constant"]
        self.layer = self.make(inputs)
        self.layer(constant(np.zeros((1, *inputs.shape), inputs.dtype)), training=False)
        groups = self.layer.trainable_variables, self.layer.non_trainable_variables
        weights, fixed = (
            {f"{i}_{v.name}": v.numpy() for i, v in enumerate(group)} for group in groups
        )
        self.adopt(weights, fixed)

    def apply(self, weights: dict[str, Native], fixed: dict[str, Native], inputs: Native) -> Native:
        return self.layer.stateless_call(
            [*weights.values()], [*fixed.values()], inputs, training=False
        )[0]
