"""Leaving ONNX Runtime's own tools with the real engine, while `import onnxruntime` gives everyone else Lissom.

Its quantisers and optimisers need the real native code. So the real package's modules get an `__import__` of their own,
to which the engine's names mean the real engine. That is loaded on first use, under another name.
"""

from __future__ import annotations

import builtins
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import machinery
from pathlib import Path
from types import ModuleType

NAME, ALIAS = "onnxruntime", "_real_onnxruntime"


def set_aside(folder: Path, stand_in: ModuleType) -> None:
    """Keep the package in this folder for its tools. Call it before the stand-in takes the name."""
    for name, module in list(sys.modules.items()):
        if _is_engine(name):
            # A native module can be initialised only once.
            sys.modules[_aliased(name)] = module
        elif name.rpartition(".")[0] == NAME:
            setattr(stand_in, name.rpartition(".")[2], module)
    sys.meta_path.append(package := _RealPackage(folder))
    # The tools put their folders on `sys.path` and import each other by bare names, so they are known by their place.
    sys.path_hooks.insert(0, package.finder_for)
    for path in [path for path in sys.path_importer_cache if package.holds(path)]:
        del sys.path_importer_cache[path]
    # Libraries look for the native library in the first folder. Real subpackages also win over their stand-ins.
    stand_in.__path__.insert(0, str(folder))


def real(name: str = NAME) -> ModuleType | None:
    """One of the real engine's modules, by its usual name, if that has been set aside."""
    return importlib.import_module(_aliased(name)) if importlib.util.find_spec(ALIAS) else None


@dataclass(frozen=True)
class _RealPackage:
    folder: Path

    def holds(self, path: str) -> bool:
        """Whether a folder has the real engine or its tools. The `backend` is inference, and so left to Lissom."""
        place = Path(os.path.normpath(path))
        return place.is_relative_to(self.folder) and place != self.folder / "backend"

    def finder_for(self, path: str) -> machinery.FileFinder:
        if not self.holds(path):
            raise ImportError(path=path)
        native = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES
        return machinery.FileFinder(path, native, (_Loader, machinery.SOURCE_SUFFIXES))

    def find_spec(self, name: str, *where: object) -> machinery.ModuleSpec | None:
        if name != ALIAS:
            return None
        origin = str(self.folder / "__init__.py")
        return importlib.util.spec_from_file_location(name, origin, loader=_Loader(name, origin))


class _Loader(machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
        super().exec_module(module)


def _import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    return builtins.__import__(
        _aliased(name) if _is_engine(name) and not level else name, globals, locals, fromlist, level
    )


def _is_engine(name: str) -> bool:
    return name.split(".")[:2] in ([NAME], [NAME, "capi"])


def _aliased(name: str) -> str:
    return ALIAS + name.removeprefix(NAME)
