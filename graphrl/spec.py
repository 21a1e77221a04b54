"""Classes whose annotated fields are their JSON form."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import CoreSchema, core_schema, to_jsonable_python

from graphrl import tree
from graphrl.errors import SpecError
from graphrl.notices import notice
from graphrl.spec_errors import explain, is_quoted
from graphrl.spec_files import SpecSource, open_spec

# What strict validation says of a list for a tuple or set, or of a string for an enum or path.
_NOT_IN_JSON = {"tuple_type", "set_type", "frozen_set_type", "is_instance_of"}

_registry: dict[str, type["Spec"]] = {}
_shared: ContextVar[dict[str, tuple[dict[str, Any], "Spec"]]] = ContextVar("shared")


def normalise(name: str) -> str:
    """A name without the differences that do not matter: letter case, dashes and underscores."""
    return re.sub(r"[-_\s]", "", name).lower()


def unknown(what: str, name: str, choices: Iterable[str], *, lists_all: bool = True) -> str:
    """A message about a wrong name, with the nearest right one, or else with all of them."""
    by_form = {normalise(choice): choice for choice in choices}
    problem = f"unknown {what} {name[:100]!r}"
    if nearest := difflib.get_close_matches(normalise(name[:100]), by_form, n=1):
        return f"{problem}; did you mean {by_form[nearest[0]]!r}?"
    return f"{problem}; choose from {', '.join(sorted(by_form.values()))}" if lists_all else problem


@functools.cache  # Once is enough.
def _mention_shadowing(kind: type["Spec"]) -> None:
    yours = f"{kind.__module__}.{kind.__qualname__}"
    notice(f"type {kind.type_name!r} is {yours}, not the built-in one")


def registered() -> list[type["Spec"]]:
    """Every class that JSON can name."""
    return list(_registry.values())


class Spec(BaseModel):
    """An object that is made from JSON and turns back into it.

    A subclass is registered under its name in snake case, or under `type="name"` in its class
    statement. `type=None` leaves it out: for base classes and internal parts.
    """

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
        protected_namespaces=(),
    )

    type_name: ClassVar[str | None] = None
    default_type: ClassVar[str | None] = None
    """The type that a spec for this kind of component has if it names none."""

    # Unlike pydantic's models, these objects have identity, and attributes beside their fields.
    __hash__ = object.__hash__
    __eq__ = object.__eq__
    __setattr__ = object.__setattr__

    def __init_subclass__(cls, type: str | None = "") -> None:
        super().__init_subclass__()
        snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        cls.type_name = snake_case if type == "" else type
        if cls.type_name is not None:
            # Keyed by origin, so that running a notebook cell again replaces the class.
            _registry[f"{cls.__module__}.{cls.__qualname__}"] = cls

    if not TYPE_CHECKING:  # Editors derive the signature from the fields.

        def __init__(self, /, **fields: Any) -> None:
            fields = self._tidy(fields)
            try:
                super().__init__(**fields)
            except ValidationError as error:
                if not {found["type"] for found in error.errors()} <= _NOT_IN_JSON:
                    raise explain(error, fields) from None
                try:
                    self.__pydantic_validator__.validate_python(
                        fields, strict=False, self_instance=self
                    )
                except ValidationError as lax_error:
                    raise explain(lax_error, fields) from None
            for name, value in self.fields().items():
                if name not in fields and isinstance(value, Spec):
                    setattr(self, name, value.clone())  # A default is not shared.

    @classmethod
    def from_spec(cls, spec: "SpecSource | Spec") -> Self:
        """Make one from a dict, a JSON file or the name of a shipped spec."""
        if isinstance(spec, Spec):
            return cls._parse(spec)
        token = _shared.set({})
        try:
            with open_spec(spec) as data:
                data.pop("$schema", None)  # It is for editors.
                return cls._parse(data)
        finally:
            _shared.reset(token)

    def to_spec(self) -> dict[str, Any]:
        """The JSON form, with defaults filled in."""
        uses = Counter(self.walk())
        names = {part: f"{part.type_name}_{i}" for i, part in enumerate(uses) if uses[part] > 1}

        def encode(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: encode(child) for key, child in value.items()}
            if isinstance(value, (list, tuple)):
                return [encode(child) for child in value]
            if not isinstance(value, Spec):
                return to_jsonable_python(value, fallback=_plain_or_none)
            header = {"type": value.type_name, "shared": names.get(value)}
            return {key: text for key, text in header.items() if text} | encode(value.fields())

        return dict(encode(self))

    def fields(self) -> dict[str, Any]:
        """The fields by name."""
        return {name: getattr(self, name) for name in type(self).model_fields}

    def walk(self) -> Iterator["Spec"]:
        """This object and those in its fields, at any depth, once for each use."""
        yield self
        for value in tree.leaves(self.fields()):
            if isinstance(value, Spec):
                yield from value.walk()

    def clone(self) -> Self:
        """An unbuilt copy that will have its own variables. Sharing inside it is kept."""
        copies: dict[Spec, Any] = {}

        def copy(value: Any) -> Any:
            if not isinstance(value, Spec):
                return value
            if value not in copies:
                copies[value] = value.model_construct(**tree.map_leaves(copy, value.fields()))
                copies[value].inherit(value, self)
            return copies[value]

        copy(self)
        return copies[self]

    def inherit(self, original: Self, root: "Spec") -> None:
        """Take over what is not in the fields, as the copy of `original` in a clone of `root`."""

    @classmethod
    def accepts(cls, candidate: type["Spec"]) -> bool:
        """Whether `candidate` may stand in a field of this class."""
        return issubclass(candidate, cls)

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        """The full spec for a short form, such as a number in place of a schedule."""
        return value

    @classmethod
    def lookup(cls, name: Any) -> type[Self]:
        """The registered class of this kind that `name` stands for."""
        candidates: list[Any] = [kind for kind in _registry.values() if cls.accepts(kind)]
        names = [kind.type_name for kind in candidates]
        if not isinstance(name, str):
            raise SpecError(f"must be one of {', '.join(sorted(names))}", ("type",))
        matches = [kind for kind in candidates if normalise(kind.type_name) == normalise(name)]
        if not matches:
            advice = "a type of your own must be imported first, as with --import"
            problem = unknown("type", name, names)
            raise SpecError(problem if problem.endswith("?") else f"{problem}; {advice}", ("type",))
        own = [kind for kind in matches if not kind.__module__.startswith("graphrl.")]
        if len(own) == 1 < len(matches):  # Else each new built-in type would break some programs.
            _mention_shadowing(own[0])
            return own[0]
        if len(matches) > 1:
            owners = " and ".join(f"{kind.__module__}.{kind.__qualname__}" for kind in matches)
            advice = 'give yours another name with type="..." in its class statement'
            raise SpecError(f"{name!r} names both {owners}; {advice}", ("type",))
        return matches[0]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        if handler.field_name is None:
            return handler(source)
        # As another class's field, the "type" key chooses the subclass.
        return core_schema.no_info_plain_validator_function(cls._parse, metadata={"kind": cls})

    @classmethod
    def _parse(cls, value: Any) -> Any:
        value = cls.expand_shorthand(value)
        if isinstance(value, Spec) and cls.accepts(type(value)):
            return value
        if not isinstance(value, dict):
            expected = f"expected an object that describes a {cls.__name__}, got {value!r:.60}"
            if is_quoted(value):
                expected = f"got the string {value!r:.60}; write a number without quotes"
            raise SpecError(expected)
        fields = _match_case(value, ["type", "shared"])
        kind = cls
        if "type" in fields or (cls.type_name is None and cls.__subclasses__()):
            kind = cls.lookup(fields.pop("type", cls.default_type))
        if "shared" not in fields:
            return kind(**fields)
        name = str(fields.pop("shared"))
        first_use, part = _shared.get({}).setdefault(name, (value, kind(**fields)))
        if value != first_use:
            raise SpecError(f"differs from the first component named {name!r}", ("shared",))
        return part

    @classmethod
    def _tidy(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Refuse unknown keys, and accept other spellings of the same value."""
        tidy = {}
        for key, value in _match_case(fields, cls.model_fields).items():
            if key not in cls.model_fields:
                raise SpecError(_unknown_key(key, cls), (key,))
            annotation = cls.model_fields[key].annotation
            if get_origin(annotation) is Literal and isinstance(value, str):
                choices = {normalise(choice): choice for choice in get_args(annotation)}
                if normalise(value) not in choices:
                    raise SpecError(unknown("value", value, choices.values()), (key,))
                value = choices[normalise(value)]
            tidy[key] = _plain(_over_default(value, cls.model_fields[key].default))
        return tidy


def _unknown_key(key: str, kind: type[Spec]) -> str:
    for name, field in kind.model_fields.items():
        if isinstance(field.default, Spec) and key in type(field.default).model_fields:
            return f"unknown key {key!r}; did you mean '{name}.{key}', inside {name!r}?"
    return unknown("key", key, [*kind.model_fields, "type"])


def _over_default(value: Any, default: Any) -> Any:
    """An object that names no type changes the field's default; it does not replace that."""
    if not isinstance(value, dict) or not isinstance(default, Spec) or default.type_name is None:
        return value
    given = {str(key).lower() for key in value}
    if "type" in given or type(default).default_type is None:
        return value
    kept = {k: x for k, x in default.clone().fields().items() if k not in given}
    return {"type": default.type_name} | kept | value


def _plain_or_none(value: Any) -> Any:
    """NumPy values as plain ones. Other objects, such as a wrapped model, have no JSON form."""
    return value.tolist() if isinstance(value, (np.generic, np.ndarray)) else None


def _plain(value: Any) -> Any:
    """JSON's own types for tuples, NumPy numbers and whole floats such as 1e5."""
    if isinstance(value, (np.generic, np.ndarray)):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [_plain(child) for child in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _match_case(data: dict[Any, Any], names: Iterable[str]) -> dict[str, Any]:
    """`data`, with keys that differ from `names` only in letter case put right."""
    known = {name.lower(): name for name in names}
    matched: dict[str, Any] = {}
    for key, value in data.items():
        name = known.get(str(key).lower(), str(key))
        if name in matched:
            raise SpecError("duplicate key", (key,))
        matched[name] = value
    return matched
