"""What all memories share: a ring of records, which can be linked within their episodes."""

import inspect
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import PositiveInt

from graphrl import ops, spaces, tree
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import split_at_memory
from graphrl.errors import BuildError
from graphrl.graph import Component, Storage, Variable, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Dict, Tuple
from graphrl.spaces.structure import Leaf
from graphrl.tree import Tree

NO_RECORD = -1
"""In place of the number of a previous record, at the start of an episode."""

EnvironmentMethods = Callable[[str], Callable[..., object] | None]


class Sample(NamedTuple):
    """Records that were drawn from a memory."""

    records: Tree
    slots: Tensor
    """Where they lie [B]."""
    weights: Tensor | None = None
    """Their importance weights [B]. A memory that gives them is told the new priorities."""


def rows_of(columns: Tree, slots: Tensor) -> Tree:
    """Some rows of a tree of storages. A storage that is not in use gives None."""
    return tree.map_leaves(lambda x: ops.take(x.value, slots) if x.in_use else None, columns)


class Memory(Component, type=None):
    """Holds the latest records, and chooses which of them to learn from.

    Records are numbered in the order of their insertion. A field `next_x` shares its frames with
    the field `x`.
    """

    default_type = "replay"
    needs_links: ClassVar[bool] = False
    """Whether an algorithm must link its steps even where it has no use for that itself."""
    relabels: ClassVar[bool] = False
    """Whether it changes single steps as it samples them, in NumPy and so always on the host."""

    capacity: PositiveInt = 100_000
    """How many steps are kept."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: object) -> None:
        if inspect.unwrap(cls.draw).__code__.co_argcount > 2:
            cls.refuse_methods("define draw(count) in graphrl.ops", "draw")
        advice = "keep state in a Variable or Storage, made in create_variables"
        cls.refuse_methods(advice, "allocate", "get_state", "set_state")

    def model_post_init(self, context: object) -> None:
        self.batch_size: int | None = None
        """If set, `sample` is asked for several batches of this size at once."""
        self.permanent: Variable | None = None
        """If set, it counts the first records, which are never overwritten."""
        self.environment_method: EnvironmentMethods | None = None
        """In an agent, it gives the environment's method of a name, if there is one."""
        self.reward_steps: Callable[[Tensor], Tensor] | None = None
        """For one that `relabels`, what the algorithm does to a reward before it is stored."""

    def split_preprocessors(self, layers: list[Layer]) -> tuple[list[Layer], list[Layer]]:
        """Those that run before an observation is stored, and those that run after."""
        return split_at_memory(layers)

    def keep_first_records(self) -> None:
        """Have a count of `permanent` records, which starts at zero."""
        self.permanent = Variable((), trainable=False, dtype="int64")

    def create_variables(self, records: AnySpace, previous: AnySpace | None = None) -> None:
        if not isinstance(records, (Dict, Tuple, Leaf)):
            raise BuildError("a memory takes its form from its records; build `insert` first")
        self.inserted = Variable((), trainable=False, dtype="int64")
        by_key: dict[str, Storage] = {}
        for key, leaf in sorted(spaces.leaves(records).items(), key=lambda x: "next_" in x[0]):
            twin = by_key.get(key.removeprefix("next_"))
            by_key[key] = self.column(leaf, twin if twin and _alike(twin, leaf) else None)
        self.columns = tree.map_with_keys(lambda key, _: by_key[key], spaces.space_tree(records))
        self.is_linked = previous is not None
        if self.is_linked:
            numbers = spaces.unbounded((), "int64")
            self.successor, self.previous = self.column(numbers), self.column(numbers)

    def column(self, space: AnySpace, twin: Storage | None = None) -> Storage:
        """A storage with a row for each slot."""
        return Storage(self.capacity, space, filled=self.size_on_host, twin=twin)

    def size(self) -> Tensor:
        """How many records there are. They lie in the slots below that number."""
        return ops.minimum(self.inserted.value, self.capacity)

    def size_on_host(self) -> int:
        """`size` as a Python number, which only the host can give."""
        return int(np.asarray(self.size()))

    def slots_of(self, numbers: Tensor) -> Tensor:
        """Where the records with these numbers are stored."""
        if self.permanent is None:
            return numbers % self.capacity
        first = self.permanent.value
        return ops.where(
            numbers < first, numbers, first + (numbers - first) % (self.capacity - first)
        )

    def holds(self, numbers: Tensor) -> Tensor:
        """Whether the records with these numbers are still there."""
        overwritten = self.inserted.value - self.capacity
        if self.permanent is None:
            return numbers >= overwritten * ops.cast(overwritten > 0, "int64")
        first = self.permanent.value
        return (numbers >= 0) & ((numbers < first) | (numbers >= overwritten + first))

    @graph_fn
    def insert(self, records: Tree, previous: Tensor | None = None) -> Tensor:
        """Store a batch of records, and return their numbers.

        `previous` links each to the one before it in its episode, by its number or `NO_RECORD`.
        """
        count = tree.leaves(records)[0].shape[0]
        numbers = self.inserted.value + ops.arange(count)
        self.inserted.assign(self.inserted.value + count)
        kept = numbers
        if count > self.capacity:  # Else which of two records gets a slot would be left open.
            given = records, previous, numbers
            records, previous, kept = tree.map_leaves(lambda x: x[-self.capacity :], given)
        slots = self.slots_of(kept)
        tree.map_leaves(lambda rows, column: column.scatter(slots, rows), records, self.columns)
        if previous is not None:
            self.previous.scatter(slots, previous)
            self.successor.scatter(slots, slots)
            self.successor.scatter(self._slots_or(previous, slots), slots)
        return numbers

    def _slots_or(self, numbers: Tensor, others: Tensor) -> Tensor:
        return ops.where(self.holds(numbers), self.slots_of(numbers), others)

    @graph_fn
    def sample(self, count: int) -> Sample:
        """Draw so many records."""
        slots, weights = self.draw(count)
        return Sample(self.read(slots), slots, weights)

    def draw(self, count: int) -> tuple[Tensor, Tensor | None]:
        """The slots [count] to learn from, and their importance weights or None."""
        raise NotImplementedError

    @graph_fn
    def update_priorities(self, slots: Tensor, priorities: Tensor) -> None:
        """Take note of how much there was to learn from some records."""

    def priorities(self, slots: Tensor) -> Tensor | None:
        """What `update_priorities` was last told of some records, if it is told anything."""
        return None

    def read(self, slots: Tensor) -> Tree:
        """The records in some slots."""
        return rows_of(self.columns, slots)

    def successors(self, slots: Tensor) -> Tensor:
        """The slot of each record's next one in its episode, or its own if there is none yet."""
        return ops.take(self.successor.value, slots)

    def predecessors(self, slots: Tensor) -> Tensor:
        """The slot of each record's previous one in its episode, or its own if there is none."""
        return self._slots_or(ops.take(self.previous.value, slots), slots)

    def following(self, sample: Sample) -> Sample:
        """The sample one step later in each episode, as n-step returns need it."""
        slots = self.successors(sample.slots)
        return Sample(self.read(slots), slots, sample.weights)


def _alike(storage: Storage, leaf: AnySpace) -> bool:
    return (storage.shape[1:], storage.dtype) == (leaf.shape, spaces.graph_dtype(leaf).name)
