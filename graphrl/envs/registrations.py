"""What another process needs before it can make the same environments."""

import importlib
import sys
from typing import NamedTuple

import gymnasium

from graphrl.components.environments.ids import class_of
from graphrl.envs.layers import EnvSource
from graphrl.envs.wrappers import Wrappers, wrapper_classes


class Registrations(NamedTuple):
    """The entries of an id in the libraries' registries, and the classes of some wrappers."""

    module: str | None
    """That of an id of the form `module:Name-v0`. The first process has imported it."""
    single: dict[str, object]
    team: dict[str, object]
    classes: list[type]
    """The wrappers', and that of a component. Unpickling them is what makes them known."""

    @classmethod
    def of(cls, source: EnvSource, wrappers: Wrappers) -> "Registrations":
        """Take them from this process."""
        module, _, name = source.rpartition(":") if isinstance(source, str) else ("", "", "")
        registries = (
            gymnasium.registry,
            getattr(sys.modules.get("pettingzoo"), "parallel_registry", {}),
        )
        single, team = (
            {k: x for k, x in r.items() if k.lower() == name.lower()} for r in registries
        )
        component = [kind] if (kind := class_of(name)) else []
        return cls(module or None, single, team, [*wrapper_classes(wrappers), *component])

    def enter(self) -> None:
        """Make them hold in this process."""
        if self.module is not None:
            importlib.import_module(self.module)
        gymnasium.registry.update(self.single)  # type: ignore[arg-type]
        if self.team:
            importlib.import_module("pettingzoo").parallel_registry.update(self.team)
