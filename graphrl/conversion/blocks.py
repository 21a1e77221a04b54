"""Reading the objects of a foreign spec, so that each key is used, noted or refused."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from graphrl.errors import SpecError, json_path
from graphrl.spec import normalise, unknown

Json = dict[str, object]
Place = tuple[str | int, ...]

_LARGEST = 1e15


class Note(NamedTuple):
    """A key whose meaning did not carry over in full. It may be one that had its default."""

    kind: Literal["dropped", "approximated"]
    key: str
    reason: str


class Block:
    """A JSON object that knows which of its keys were read. A null counts as an absent key."""

    def __init__(self, data: object, path: Place = (), notes: list[Note] | None = None) -> None:
        if not isinstance(data, Mapping):
            advice = "; put a file's content in place of its name" * isinstance(data, str)
            raise SpecError(f"should be an object, got {data!r:.60}{advice}", path)
        self.data: Json = {str(key): x for key, x in data.items() if x is not None}
        self.path, self.notes = path, [] if notes is None else notes
        self._asked: set[str] = set()
        self._children: dict[Place, Block] = {}

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def take(self, key: str, default: object = None) -> object:
        """The value as it stands. Without a default, the key is required."""
        self._asked.add(key)
        if (value := self.data.get(key, default)) is None:
            raise self.refusal(key, "this key is required")
        return value

    def number(
        self, key: str, default: float | None = None, low: float = 0, high: float = _LARGEST
    ) -> float:
        """A number between two limits."""
        value = self.take(key, default)
        if isinstance(value, bool) or not isinstance(value, (int, float)):
            raise self.refusal(key, f"should be a number, got {value!r:.60}")
        if not low <= value <= high:
            raise self.refusal(key, f"should be between {low:g} and {high:g}, got {value!r:.60}")
        return value

    def signed(self, key: str, default: float | None = None) -> float:
        """A number that may be negative."""
        return self.number(key, default, -_LARGEST)

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        """A whole number."""
        if (value := self.number(key, default, least)) != int(value):
            raise self.refusal(key, f"should be a whole number, got {value}")
        return int(value)

    def flag(self, key: str, default: bool) -> bool:
        """True or false."""
        if not isinstance(value := self.take(key, default), bool):
            raise self.refusal(key, f"should be true or false, got {value!r:.60}")
        return value

    def choice(
        self, key: str, choices: Iterable[str], default: str | None = None, suffix: str = ""
    ) -> str:
        """One of some names. Case, punctuation, a module path and the suffix do not matter."""
        if not isinstance(given := self.take(key, default), str):
            raise self.refusal(key, f"should be a name, got {given!r:.60}")
        names = {normalise(name): name for name in choices}
        if (form := normalise(given.rpartition(".")[2]).removesuffix(suffix)) not in names:
            known = ", ".join(names.values())
            raise self.refusal(key, f"{given!r:.60} cannot be converted; these can: {known}")
        return names[form]

    def nested(self, data: object, *place: str | int) -> "Block":
        """The block for some data below this one."""
        if place not in self._children:
            self._children[place] = Block(data, (*self.path, *place), self.notes)
        return self._children[place]

    def block(self, key: str) -> "Block":
        """The object at a key, which is empty if the key is absent."""
        return self.nested(self.take(key, {}), key)

    def blocks(self, key: str) -> list["Block"]:
        """The objects in the list at a key."""
        if not isinstance(items := self.take(key, []), (list, tuple)):
            raise self.refusal(key, f"should be a list, got {items!r:.60}")
        return [self.nested(item, key, i) for i, item in enumerate(items)]

    def unread(self) -> list[str]:
        """The keys that nothing has asked for."""
        return [key for key in self.data if key not in self._asked]

    def drop(self, reason: str, *keys: str) -> None:
        """Leave out those of the keys that are there and were not read."""
        for key in self.unread():
            if key in keys:
                self.notes.append(Note("dropped", json_path((*self.path, key)), reason))
        self._asked.update(keys)

    def drop_rest(self, reason: str) -> None:
        """Leave out all keys that were not read."""
        self.drop(reason, *self.unread())

    def drop_whole(self, reason: str) -> None:
        """Leave out this object."""
        self.notes.append(Note("dropped", json_path(self.path), reason))
        self._asked.update(self.data)

    def approximate(self, key: str, reason: str) -> None:
        """Note that a key, or its default, means something a little different afterwards."""
        self.notes.append(Note("approximated", json_path((*self.path, key)), reason))
        self._asked.add(key)

    def refusal(self, key: str, problem: str) -> SpecError:
        """The error that names a key."""
        return SpecError(problem, (*self.path, key))

    def refuse_unread(self) -> None:
        """Refuse any key, at any depth, that was neither used nor noted."""
        self.drop("graphrl names its components itself", "scope", "name")
        self.drop("the agent has one backend and device for all its parts", "backend", "device")
        for key in self.unread():
            raise self.refusal(key, unknown("key", key, self._asked))
        for child in self._children.values():
            child.refuse_unread()
