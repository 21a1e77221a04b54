"""Importing the modules that hold a user's own components and environments."""

import importlib
import sys
from pathlib import Path

from graphrl.errors import GraphRLError


def import_module(module: str) -> str:
    """Import a module by its name or its file. Returns the name that now finds it on `sys.path`."""
    path = Path(module)
    if path.suffix == ".py" and not path.is_file():
        raise GraphRLError(f"--import {module}: there is no such file")
    folder, name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), module)
    if sys.path[:1] != [place := str(folder.absolute())]:
        sys.path.insert(0, place)
    try:
        return importlib.import_module(name.lstrip(".")).__name__
    except ModuleNotFoundError as error:
        raise GraphRLError(f"--import {module}: {error}") from error
