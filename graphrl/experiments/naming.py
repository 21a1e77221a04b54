"""Naming specs by the keys in which they differ."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

_MOST_KEYS = 3
_MAIN_KEYS = ("type", "run.env")


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def assignments(values: Mapping[str, object], separator: str = " ") -> str:
    """Keys with their values, as `--set` takes them."""
    return separator.join(f"{key}={_text(value)}" for key, value in values.items())


def _differing(values: Mapping[int, Any], path: str) -> dict[str, dict[int, str]]:
    """For each place at which some numbered values differ, what each has there."""
    first, *others = values.values()
    if all(other == first for other in others):
        return {}
    found: dict[str, dict[int, str]] = {}
    inner: list[tuple[str, dict[int, Any]]] = []
    if all(isinstance(x, list) and len(x) == len(first) for x in values.values()):
        for index in range(len(first)):
            inner.append((f"{path}[{index}]", {n: x[index] for n, x in values.items()}))
    elif all(isinstance(x, dict) for x in values.values()):
        prefix = f"{path}." if path else ""
        for key in dict.fromkeys(key for x in values.values() for key in x):
            # A key that only some types have is no further difference from the other types.
            types = [x.get("type") for x in values.values() if key in x]
            kept = {n: x.get(key) for n, x in values.items() if x.get("type") in types}
            inner.append((prefix + key, kept))
    else:
        return {path: {number: _text(x) for number, x in values.items()}}
    for place, part in inner:
        found |= _differing(part, place)
    return found


def names_of(specs: Sequence[dict[str, Any]]) -> list[str]:
    """Names such as "discount=0.9 n_step=3". Specs that are all equal have empty ones."""
    places = _differing(dict(enumerate(specs)), "")
    keys = sorted(places, key=lambda key: key not in _MAIN_KEYS)

    def names(keys: list[str]) -> list[str]:
        return [
            assignments({key: places[key][number] for key in keys if number in places[key]})
            for number in range(len(specs))
        ]

    if len(keys) > _MOST_KEYS:  # Unrelated specs differ everywhere; a few keys tell them apart.
        needed = len(set(names(keys)))
        for key in sorted(keys, key=lambda key: -max(map(len, places[key].values()))):
            fewer = [other for other in keys if other != key]
            if key not in _MAIN_KEYS and len(set(names(fewer))) == needed:
                keys = fewer
    return names(keys)
