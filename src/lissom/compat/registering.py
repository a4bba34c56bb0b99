"""Giving a module another's name."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Mapping
from types import ModuleType


def register(modules: Mapping[str, ModuleType]) -> None:
    """Have `import NAME` give each module from now on. A package that is not installed is made up."""
    if late := [name for name, module in modules.items() if sys.modules.get(name) not in (None, module)]:
        message = f"{late[0]} was imported before install(), and code that has imported it goes on using that engine"
        warnings.warn(message, stacklevel=3)
    for name, module in modules.items():
        package, _, last = name.rpartition(".")
        if package:
            setattr(_package(package), last, module)
        sys.modules[name] = module


def folders(package: str) -> list[str]:
    """Where the modules of an installed package are. It is not imported."""
    if module := sys.modules.get(package):
        return list(getattr(module, "__path__", ()))
    spec = importlib.util.find_spec(package)
    return list(spec.submodule_search_locations or ()) if spec else []


def _package(name: str) -> ModuleType:
    if sys.modules.get(name) or folders(name):
        return importlib.import_module(name)
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return sys.modules[name]
