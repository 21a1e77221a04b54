"""Loops, branches and gradients."""

from collections.abc import Callable, Sequence

from graphrl import tree
from graphrl.ops.arrays import stack
from graphrl.ops.dispatch import primitive
from graphrl.tensor import Tensor
from graphrl.tree import Tree


@primitive
def scan(body: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree) -> Tree:
    """Run `carry, output = body(carry, item)` along the first axis of `inputs`.

    Returns the last carry and the stacked outputs. The body may assign variables.
    """
    outputs = []
    for item in tree.unstack(inputs):
        carry, output = body(carry, item)
        outputs.append(output)
    return carry, tree.map_leaves(lambda *steps: stack(steps), *outputs)


@primitive
def cond(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    """The result of one of two functions. They may assign variables, but may not draw."""
    return if_true() if condition else if_false()


@primitive
def either(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    """`cond` for cheap functions that assign nothing. A backend that compiles computes both."""
    return if_true() if condition else if_false()


@primitive
def while_loop(
    condition: Callable[[Tree], Tensor], body: Callable[[Tree], Tree], carry: Tree
) -> Tree:
    """Run `carry = body(carry)` while `condition(carry)` holds, and return the last carry.

    The body may assign variables, but may not draw. No gradient flows through.
    """
    while condition(carry):
        carry = body(carry)
    return carry


@primitive
def value_and_grad(
    function: Callable[[list[Tensor]], tuple[Tensor, Tree]], inputs: Sequence[Tensor]
) -> tuple[Tensor, Tree, Sequence[Tensor]]:
    """Call `loss, extras = function(inputs)`; return both, and the gradient by each input."""
    raise RuntimeError("gradients need an executor; use graphrl.testing.ComponentTest")


def switch(index: Tensor, branches: Sequence[Callable[[], Tree]]) -> Tree:
    """`cond` for any number of functions: the result of the one at `index`."""
    if len(branches) == 1:
        return branches[0]()
    half = len(branches) // 2
    lower, upper = branches[:half], branches[half:]
    return cond(index < half, lambda: switch(index, lower), lambda: switch(index - half, upper))
