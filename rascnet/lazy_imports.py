"""Defer `from SOURCE import NAME` statements inside libraries until NAME is first used.

A library's `__init__` imports every feature, and a small run spends most of its time on imports.
This module applies the semantics of lazy imports (PEP 810) to the statements in `LAZY_IMPORTS`.
Only the command line enables it: `import rascnet` does not alter a program's import system.
"""

import builtins
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

LAZY_IMPORTS = {
    "polars": ("polars.io", "polars.catalog"),
    "polars.io": ("polars.io",),
    "polars.io.csv": ("polars.io",),
    "pydantic.plugin._loader": ("importlib.metadata",),
}
"""The prefixes of the deferred sources, by importing module. The top-level code of that module
must not use the names that it imports from them, so list only re-exports and the like."""


class _Placeholder(NamedTuple):
    source: str
    name: str

    def resolve(self) -> Any:
        return getattr(__import__(self.source, fromlist=[self.name]), self.name)


class _LazyBuiltins(dict[str, Any]):
    """The built-ins of one module, in which its functions look up the globals that it lacks."""

    def __init__(self, module: ModuleType, prefixes: tuple[str, ...]) -> None:
        super().__init__(vars(builtins), __import__=self._import_or_defer)
        self._globals, self._prefixes = vars(module), prefixes
        self._placeholders: dict[str, _Placeholder] = {}
        self._original_getattr: Any = None

    def _import_or_defer(
        self, source: str, globals: Any, locals: Any, names: Sequence[str] | None, level: int
    ) -> Any:
        if names and locals is self._globals and source.startswith(self._prefixes):
            return SimpleNamespace(**{name: _Placeholder(source, name) for name in names})
        return __import__(source, globals, locals, names or (), level)

    def hide_placeholders(self) -> None:
        """Remove the placeholders from the module's globals, so that a lookup resolves them."""
        for name, value in list(self._globals.items()):
            if isinstance(value, _Placeholder):
                self._placeholders[name] = self._globals.pop(name)
        self._original_getattr = self._globals.get("__getattr__")
        self._globals["__getattr__"] = self._get_module_attribute

    def __missing__(self, name: str) -> Any:
        self._globals[name] = self._placeholders[name].resolve()
        return self._globals[name]

    def _get_module_attribute(self, name: str) -> Any:
        if name in self._placeholders:
            return self[name]
        submodule = f"{self._globals['__name__']}.{name}"
        sources = {placeholder.source for placeholder in self._placeholders.values()}
        if any(f"{source}.".startswith(f"{submodule}.") for source in sources):
            return importlib.import_module(submodule)  # An eager import would have set it.
        if self._original_getattr:
            return self._original_getattr(name)
        raise AttributeError(f"module {self._globals['__name__']!r} has no attribute {name!r}")


class _LazyImportLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        lazy_builtins = _LazyBuiltins(module, LAZY_IMPORTS[self.name])
        vars(module)["__builtins__"] = lazy_builtins
        super().exec_module(module)
        lazy_builtins.hide_placeholders()


class _LazyImportFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in LAZY_IMPORTS else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _LazyImportLoader(name, spec.loader.path)
        return spec


def enable_lazy_imports() -> None:
    """Apply `LAZY_IMPORTS` to the modules that are imported from now on."""
    sys.meta_path.insert(0, _LazyImportFinder())
