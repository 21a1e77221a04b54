"""The errors that graphrl raises for causes that a user can fix."""

import importlib
from types import ModuleType


class GraphRLError(Exception):
    """Base class of them all. The CLI prints these without a traceback."""


def json_path(path: tuple[str | int, ...]) -> str:
    """A place in a spec, as in network[0].units."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).lstrip(".")


class SpecError(GraphRLError, ValueError):
    """A spec is wrong. `path` leads to the place, as keys and list positions."""

    def __init__(self, problem: str, path: tuple[str | int, ...] = ()) -> None:
        self.problem, self.path = problem, path
        super().__init__(f"{json_path(path)}: {problem}" if path else problem)


class BuildError(GraphRLError, ValueError):
    """Components do not fit each other or the spaces."""


class DataError(GraphRLError, ValueError):
    """An observation, action, reward, mask, weight or file is not what it should be."""


class DivergenceError(GraphRLError, FloatingPointError):
    """An update gave NaN or infinity, and was undone."""


class NotInstalledError(GraphRLError, ImportError):
    """A feature needs a package that is not installed."""


def install_hint(extra: str) -> str:
    """The command that installs one of graphrl's extras."""
    return f'in a clone of graphrl, run: pip install ".[{extra}]"'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise NotInstalledError(f"{error.name} is not installed; {install_hint(extra)}") from error
