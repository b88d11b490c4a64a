"""Finds, hashes and runs a plugin's code."""

import ast
import hashlib
import importlib
import importlib.util
import linecache
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from mocl_dist.errors import InputError

_imported: dict[str, str] = {}  # {module: the hash of its code when this process imported it}


def is_file(plugin: str) -> bool:
    return plugin.endswith(".py") or "/" in plugin


@dataclass(frozen=True)
class Plugin:
    """A plugin, which is a Python file or an installed module.

    A file carries its source, so it runs on workers that lack it. A module must be installed there.
    """

    name: str  # a file's path, or a module's name
    code: str  # a hash of its syntax, which comments, docstrings and layout do not change
    source: bytes | None = None

    @classmethod
    def read(cls, name: str) -> Self:
        try:
            if not is_file(name):
                return cls(name, _hash(_module_trees(name)))
            path = Path(name).expanduser().resolve()
            tree = ast.parse(source := path.read_bytes(), path)
        except (OSError, ImportError, SyntaxError, ValueError) as error:
            raise InputError(f"plugins: cannot read {name}: {error}") from None
        for module in _imports(tree, ""):
            if path.with_name(f"{module}.py").is_file() and module != path.stem:
                raise InputError(
                    f"plugins: {name} imports {module}.py from beside it, which would reach neither the "
                    "workers nor the keys; make them one file, or an installed package"
                )
        return cls(str(path), _hash([tree]), source)

    @property
    def title(self) -> str:
        return Path(self.name).name

    def load(self) -> ModuleType:
        try:
            return self._import() if self.source is None else _execute(self.name, self.source)
        except InputError:
            raise
        except Exception as error:  # the user's own code may raise anything
            frames = traceback.extract_tb(error.__traceback__)
            own = [each for each in frames if self.name in (each.filename.replace("/", "."), each.filename)]
            place = (own or frames)[-1]
            raise InputError(
                f"plugins: {self.title} failed at {place.filename}:{place.lineno}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def _import(self) -> ModuleType:
        if Plugin.read(self.name) != self:
            raise InputError(f"plugins: {self.name} is not the code that the driver has; install that here")
        if _imported.setdefault(self.name, self.code) != self.code:
            raise InputError(f"plugins: {self.name} was edited after it was imported; start Python again")
        return importlib.import_module(self.name)


@cache
def _execute(path: str, source: bytes) -> ModuleType:
    module = ModuleType(f"mocl_plugin_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = path, module
    lines = importlib.util.decode_source(source).splitlines(keepends=True)
    linecache.cache[path] = (len(source), None, lines, path)  # tracebacks show its lines on any node
    exec(compile(source, path, "exec"), vars(module))
    return module


def _module_trees(name: str) -> list[ast.Module]:
    """Parses a module and everything that it imports from its own package, however indirectly."""
    top = name.partition(".")[0]
    found = importlib.util.find_spec(top)
    if found is None:
        raise ImportError("no such module is installed; a file's name must end in .py")
    roots = [Path(each).parent for each in found.submodule_search_locations or [str(found.origin)]]
    trees: dict[str, ast.Module] = {}
    waiting = [name]
    for module in waiting:
        stem = module.replace(".", "/")
        paths = (root / file for root in roots for file in (f"{stem}/__init__.py", f"{stem}.py"))
        path = next(filter(Path.is_file, paths), None)
        if path and module not in trees:
            trees[module] = ast.parse(path.read_bytes(), path)
            parent = module.rpartition(".")[0]
            imports = _imports(trees[module], module if path.stem == "__init__" else parent)
            waiting += [each for each in (parent, *imports) if each.partition(".")[0] == top]
    if name not in trees:
        raise ImportError("it has no Python source")
    return [tree for _, tree in sorted(trees.items())]


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that may be that of an imported module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _hash(trees: list[ast.Module]) -> str:
    return hashlib.sha256(ascii(_plain(trees)).encode()).hexdigest()[:16]


def _plain(node: Any) -> Any:
    """Converts a syntax tree to plain values without docstrings. `ast.dump` varies with Python's version."""
    if isinstance(node, list):
        idle = (each for each in node if isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        docstrings = set(map(id, idle))
        return [_plain(each) for each in node if id(each) not in docstrings]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
    return type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}
