"""Fingerprint the code behind a user's `_target_`, so that mended code gives a new run.

A target's code is its module, and the user's own modules that this imports. Files are parsed and
not imported, so a finished run is still found without torch. A class from a notebook or from the
running script has no file of its own, so its bytecode is used.
"""

import ast
import dis
import importlib
import inspect
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from probing import fingerprints

_NOT_USER_CODE = frozenset({"probing", "torch", *sys.stdlib_module_names}) - {"__main__"}
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_PLAIN_TYPES = (bool, int, float, str, bytes, type(None), type(...))

_digests_when_named: dict[str, str] = {}
"""By module name: the digest of its file when this process last named a run by it."""


@dataclass
class UserCode:
    """The user's code that a run's settings name."""

    files: dict[str, Path] = field(default_factory=dict)
    """By module name. A module comes after those that it imports."""
    interactive: dict[str, str] = field(default_factory=dict)
    """The digest of each target that a notebook or the running script defines."""

    @property
    def fingerprints(self) -> dict[str, str]:
        """The entry for a record's fingerprints. There is none if every part is built in."""
        digests = {name: digest_of_file(path) for name, path in self.files.items()}
        digests |= self.interactive
        return {"code": fingerprints.of_values([digests])} if digests else {}


def find(settings: object) -> UserCode:
    """Find the code of every `_target_` in a command's settings, however deeply it is nested."""
    code = UserCode()
    visited: set[str] = set()
    for target in _targets(vars(settings)):
        package = target.partition(".")[0]
        if package in _NOT_USER_CODE:
            continue
        modules = [target]
        if _is_interactive(package):
            description = _Description(package)
            description.add(vars(sys.modules[package]).get(target.split(".")[1]))
            code.interactive[target] = fingerprints.of_values(description.parts)
            modules = description.imported
        for name in modules:
            _add_modules(name, package, code.files, visited)
    return code


def digest_of_file(path: Path) -> str:
    """Hash a module's file. Comments and layout do not count."""
    try:
        return fingerprints.of_values([ast.unparse(ast.parse(path.read_bytes()))])
    except (SyntaxError, ValueError):  # A compiled module, or one whose import will say why not.
        return fingerprints.of_file(path)


def reload_edited(code: UserCode) -> None:
    """Reload modules that were edited after their import, as happens beside a notebook.

    Otherwise the old code would run, and its result would be stored under the new code's name.
    """
    digests = {name: digest_of_file(path) for name, path in code.files.items()}
    edited = [name for name in digests if _was_edited(name, digests[name])]
    for name in edited:
        # Python trusts cached bytecode if the file has the same size and the same second.
        spec = _spec_of(name)
        if spec and spec.cached:
            with suppress(OSError):
                Path(spec.cached).unlink()
    if any(name in sys.modules for name in edited):
        for name in code.files:  # Importers too, since they hold the old objects.
            if name in sys.modules:
                importlib.reload(sys.modules[name])
    _digests_when_named.update(digests)


def _was_edited(name: str, digest: str) -> bool:
    """Return whether a module's file has changed since this process last used or imported it."""
    if name in _digests_when_named:
        return _digests_when_named[name] != digest
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if not (spec and spec.cached and spec.origin):
        return False
    # The user imported it. Its cached bytecode tells the time and size that the file had then.
    try:
        flags, seconds, size = struct.unpack_from("<3I", Path(spec.cached).read_bytes(), 4)
    except (OSError, struct.error):
        return False
    status = Path(spec.origin).stat()
    return flags == 0 and (seconds, size) != (int(status.st_mtime), status.st_size)


def _targets(value: object) -> Iterator[str]:
    """Yield every dotted `_target_` in nested mappings and lists."""
    if isinstance(value, Mapping):
        if "." in str(value.get("_target_")):
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _targets(part)


def _is_interactive(package: str) -> bool:
    """Return whether a module is the running script or a notebook, which has no file."""
    if package not in sys.modules:
        return False
    return package == "__main__" or getattr(sys.modules[package], "__spec__", None) is None


def _spec_of(name: str) -> ModuleSpec | None:
    """Find a module without importing the packages above it."""
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    if loaded:
        return loaded
    parent, _, last = name.rpartition(".")
    try:
        if not parent:
            return find_spec(name)
        above = _spec_of(parent)
        folders = above.submodule_search_locations if above else None
        return PathFinder.find_spec(last, list(folders)) if folders else None
    except (ImportError, ValueError):
        return None


def _add_modules(dotted: str, package: str, files: dict[str, Path], visited: set[str]) -> None:
    """Add each module along a dotted name, and what those import.

    Of installed libraries, only `package`, which holds the target itself, is the user's code.
    """
    parts = dotted.split(".")
    if parts[0] in _NOT_USER_CODE or parts[0] == "__main__":
        return
    for length in range(len(parts), 0, -1):
        name = ".".join(parts[:length])
        if name in visited:
            continue
        visited.add(name)
        spec = _spec_of(name)
        if not (spec and spec.origin and Path(spec.origin).is_file()):
            continue
        path = Path(spec.origin)
        if parts[0] != package and _INSTALL_FOLDERS.intersection(path.parts):
            return
        is_package = spec.submodule_search_locations is not None
        for imported in _imports(path, name if is_package else name.rpartition(".")[0]):
            _add_modules(imported, package, files, visited)
        files[name] = path


def _imports(path: Path, package: str) -> Iterator[str]:
    """Yield the full dotted name of all that a file imports, also inside its functions."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            yield from (f"{module}.{alias.name}" for alias in node.names)


class _Description:
    """A description of an object in a notebook: its bytecode, and the globals that it uses."""

    def __init__(self, module: str) -> None:
        self.parts: list[str] = []
        self.imported: list[str] = []
        self._module = module
        self._visited: set[int] = set()

    def add(self, value: Any) -> None:
        """Append a value's description to `parts`, and any module that it needs to `imported`."""
        if isinstance(value, _PLAIN_TYPES):
            self.parts.append(repr(value))
        elif isinstance(value, tuple):
            for item in value:
                self.add(item)
        elif isinstance(value, set | frozenset):
            self.parts += sorted(repr(item) for item in value if isinstance(item, _PLAIN_TYPES))
        elif isinstance(value, ModuleType):
            self.imported.append(value.__name__)
        elif isinstance(value, staticmethod | classmethod):
            self.add(value.__func__)
        elif isinstance(value, property):
            self.add(value.fget)
        elif id(value) not in self._visited:
            self._visited.add(id(value))
            self._add_once(value)

    def _add_once(self, value: Any) -> None:
        """Add a value that may refer back to itself."""
        if isinstance(value, list | dict):
            self.add(tuple(value.items() if isinstance(value, dict) else value))
        elif not (inspect.isclass(value) or inspect.isfunction(value)):
            self.parts.append(type(value).__qualname__)
        elif value.__module__ != self._module:
            self.parts.append(f"{value.__module__}.{value.__qualname__}")
            self.imported.append(str(value.__module__))
        elif inspect.isclass(value):
            # Python adds special attributes of its own, as when an instance is first copied.
            members = [
                (name, member)
                for name, member in vars(value).items()
                if not name.startswith("__") or inspect.isfunction(member)
            ]
            self.add((value.__bases__, *members))
        else:
            function = inspect.unwrap(value)
            cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
            self.add((function.__defaults__, function.__kwdefaults__, cells))
            self._add_code(function.__code__, function.__globals__)

    def _add_code(self, code: CodeType, namespace: Mapping[str, Any]) -> None:
        """Add a function's bytecode, its constants and the globals that it loads."""
        self.add((code.co_code, code.co_names))
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._add_code(constant, namespace)
            else:
                self.add(constant)
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_GLOBAL":
                self.add(namespace.get(instruction.argval))
