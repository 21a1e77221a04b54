"""The frame in which TensorFlow traces an entry point: its branches and loops."""

from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from graphrl import tree
from graphrl.execution.staging import StaticFunction, Tape, Trace
from graphrl.execution.tensorflow.linear import barrier
from graphrl.graph import Storage
from graphrl.graph.frame import Loop
from graphrl.graph.variable import stored
from graphrl.tensor import Native
from graphrl.tree import Tree


class TensorFlowTrace(Trace):
    """Variables and the positions on the tapes are carried through each loop."""

    def __init__(self, owner: StaticFunction, tapes: dict[Tape, Native] | None) -> None:
        super().__init__(owner, tapes)
        self.writes = owner.writes
        """What may be assigned in the part that is being traced."""
        self._is_sound: Native | None = None

    def cut(self, tape: Native, start: Native | int, size: int) -> Native:
        return tf.slice(tape, [start], [size])

    def cond(
        self, condition: Native, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
    ) -> Tree:
        if self.replica.of > 1:  # Replicas cannot meet inside a branch, as an optimizer needs.
            both = self.branch(if_true), self.branch(if_false)
            return self.after_branch(*tree.map_leaves(partial(tf.where, condition), *both))
        form = None

        def flat(function: Callable[[], Tree]) -> list[Native]:
            nonlocal form
            form = self.branch(function)
            return tree.leaves(form)

        leaves = tf.cond(condition, lambda: flat(if_true), lambda: flat(if_false))
        return self.after_branch(*tree.unflatten(form, tree.leaves(leaves)))

    def _flat(self, carry: Tree) -> list[Native]:
        """All that a loop carries: its own tensors, and the variables that may be assigned."""
        return [*tree.leaves(carry), *(variable.value for variable in self.writes)]

    def _entered(self, form: Tree, leaves: Sequence[Native]) -> Tree:
        """The inverse of `_flat`, which assigns the variables."""
        remaining = iter(leaves)
        carry = tree.unflatten(form, remaining)
        for variable, value in zip(self.writes, remaining, strict=True):
            self.write(variable, value)
        return carry

    def _run_body(
        self, body: Callable[[Tree], Tree], form: Tree, leaves: Sequence[Native], changed: set[int]
    ) -> list[Native]:
        """Trace a loop's body on flat values, and note the positions of those that it changes."""
        results = self._flat(body(self._entered(form, leaves)))
        changed.update(
            i for i, (new, old) in enumerate(zip(results, leaves, strict=True)) if new is not old
        )
        return results

    def _left(
        self, form: Tree, first: list[Native], last: Sequence[Native], changed: set[int]
    ) -> Tree:
        """The carry after a loop. What the loop only handed on stays the tensor that it was."""
        return self._entered(form, [last[i] if i in changed else x for i, x in enumerate(first)])

    def while_loop(
        self, condition: Callable[[Tree], Native], body: Callable[[Tree], Tree], carry: Tree
    ) -> Tree:
        first, changed = self._flat(carry), set[int]()
        last = tf.while_loop(
            lambda *leaves: self.scoped(lambda: condition(self._entered(carry, leaves))),
            lambda *leaves: self.scoped(self._run_body, body, carry, leaves, changed),
            first,
        )
        return self._left(carry, first, last, changed)

    def _positions(self) -> list[Native]:
        return [tf.convert_to_tensor(self.starts[x] + self.offsets[x]) for x in self.starts]

    def _move_to(self, positions: list[Native]) -> None:
        self.starts = dict(zip(self.starts, positions, strict=True))
        self.offsets = dict.fromkeys(self.starts, 0)

    def repeat(self, loop: Loop, body: Callable[[Tree], Tree], carry: Tree) -> Tree:
        count = tf.cast(self.next_count(), tf.int32)

        def goes_on(state: Tree) -> Native:
            return (state[0] < count) & loop.proceeds(state[2])

        def run(state: Tree) -> Tree:
            index, positions, carried = state
            self._move_to(positions)
            carried = body(carried)
            return index + 1, self._positions(), carried

        first = tf.constant(0), self._positions(), carry
        outer = self.writes
        if loop.writes is not None:
            self.writes = [unit for unit in stored(loop.writes) if unit in outer]
            # Cut from their flat vectors here, weights are not copied in each run of the loop.
            packed = [v for v in self.owner.entry.reads if v.pack and v.pack not in self.writes]
            for variable, value in zip(packed, barrier([v.value for v in packed]), strict=True):
                self.values[variable] = value
        with self.loop_body(loop.times, loop.most, loop.steps):
            _, positions, carry = self.while_loop(goes_on, run, first)
        self.writes = outer
        self._move_to(positions)
        return carry

    def unless_spoilt(self, is_sound: Native, body: Callable[[Tree], Tree], carry: Tree) -> Tree:
        # A branch would cost more than the body does, so this selects afterwards.
        before, self._is_sound = self._flat(carry), is_sound
        after, self._is_sound = self._flat(body(carry)), None
        is_storage = [False] * len(tree.leaves(carry)) + [
            isinstance(v, Storage) for v in self.writes
        ]
        chosen = [
            new if new is old or in_place else tf.where(is_sound, new, old)
            for new, old, in_place in zip(after, before, is_storage, strict=True)
        ]
        return self._entered(carry, chosen)

    def scatter(self, storage: Storage, index: Native, rows: Native) -> None:
        if self._is_sound is not None:  # XLA drops the rows whose index lies outside.
            index = tf.where(self._is_sound, index, storage.shape[0])
        super().scatter(storage, index, rows)

    def scan(
        self, body: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree
    ) -> Tree:
        if self.untracked is not None or self.episodes is not None:
            # Unrolled: XLA fails to compile some loops that have a gradient, and hangs in others.
            outputs = []
            for row in zip(*map(tf.unstack, tree.leaves(inputs)), strict=True):
                carry, output = body(carry, tree.unflatten(inputs, row))
                outputs.append(output)
            return carry, tree.map_leaves(lambda *steps: tf.stack(steps), *outputs)
        items, form = tree.leaves(inputs), None
        length, changed = items[0].shape[0], set[int]()

        def step(positions: list[Native], state: list[Native], item: list[Native]) -> Tree:
            def run(carried: Tree) -> Tree:
                nonlocal form
                carried, form = body(carried, tree.unflatten(inputs, item))
                return carried

            self._move_to(positions)
            state = self._run_body(run, carry, state, changed)
            return self._positions(), state, tree.leaves(form)

        self.next_count()
        first = self._positions(), self._flat(carry)
        # The outputs' shapes are needed before the loop is made, so the body is traced before it.
        with self.loop_body(lambda _: length, length * self.most_runs):
            function = tf.function(lambda *given: self.scoped(step, *given), autograph=False)
            traced = function.get_concrete_function(*first, [x[0] for x in items])
        shapes = traced.structured_outputs[2]
        stacks = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in shapes]

        def iterate(index: Native, state: Tree, stacks: list[tf.TensorArray]) -> Tree:
            *state, outputs = traced(*state, [tf.gather(x, index) for x in items])
            pairs = zip(stacks, outputs, strict=True)
            return index + 1, tuple(state), [stack.write(index, x) for stack, x in pairs]

        _, (positions, state), stacks = tf.while_loop(
            lambda index, *_: index < length, iterate, (0, first, stacks), maximum_iterations=length
        )
        self._move_to(positions)
        outputs = [tf.ensure_shape(x.stack(), [length, *x.element_shape]) for x in stacks]
        return self._left(carry, first[1], state, changed), tree.unflatten(form, outputs)
