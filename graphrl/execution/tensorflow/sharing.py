"""Traced functions under names that are digests of what they compute.

XLA keeps what it has compiled until the process ends, by the function's name, and TensorFlow gives
each trace a new name. Under a digest, equal graphs are compiled and kept once. A graph holds no
state: variables, storages and tapes are arguments of each call.
"""

import hashlib
import weakref

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.eager import context


class SharedFunction:
    """A copy of a function that TensorFlow has registered, and of all that it calls.

    They can be called for as long as this object lives. TensorFlow counts the holders of a name.
    """

    def __init__(self, traced_name: str, runtime: context.Context) -> None:
        self._runtime = runtime
        self._names: dict[str, str] = {}
        self.name = self._register(traced_name)

    def _register(self, traced_name: str) -> str:
        if traced_name in self._names:
            return self._names[traced_name]
        runtime = self._runtime
        function = context.context().get_function_def(traced_name)
        for node in function.node_def:
            for value in node.attr.values():
                for called in [value.func] if value.HasField("func") else value.list.func:
                    called.name = self._register(called.name)
        _number_the_names(function)
        digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
        name = function.signature.name = self._names[traced_name] = f"graphrl_{digest}"
        runtime.add_function_def(function)
        weakref.finalize(self, runtime.remove_function, name).atexit = False
        return name


def _number_the_names(function: FunctionDef) -> None:
    """Name arguments, nodes and results by their positions, as TensorFlow's names count traces."""
    signature = function.signature
    names = {x.name: f"argument_{i}" for i, x in enumerate(signature.input_arg)}
    names |= {x.name: f"{x.op}_{i}" for i, x in enumerate(function.node_def)}

    def renamed(tensor: str) -> str:
        name, colon, output = tensor.partition(":")
        return names[name] + colon + output

    signature.name = ""
    for part in (*signature.input_arg, *function.node_def):
        part.name = names[part.name]
    for attributes in function.arg_attr.values():
        attributes.attr.pop("_user_specified_name", None)
    for node in function.node_def:
        node.ClearField("experimental_debug_info")
        node.attr.pop("_gradient_op_type", None)  # Gradients have been taken by now.
        if "_class" in node.attr:  # The nodes whose device it must share.
            others = [x.decode().removeprefix("loc:@") for x in node.attr["_class"].list.s]
            node.attr["_class"].list.s[:] = [f"loc:@{names.get(x, x)}".encode() for x in others]
        waits_for = sorted(f"^{names[x[1:]]}" for x in node.input if x.startswith("^"))
        node.input[:] = [renamed(x) for x in node.input if not x.startswith("^")] + waits_for
    results = [renamed(function.ret.pop(x.name)) for x in signature.output_arg]
    for position, (result, tensor) in enumerate(zip(signature.output_arg, results, strict=True)):
        result.name = f"result_{position}"
        function.ret[result.name] = tensor
    effects = sorted(names[function.control_ret.pop(x)] for x in signature.control_output)
    signature.control_output[:] = effects
    function.control_ret.update(zip(effects, effects, strict=True))
