"""The spec grammar, and the registries that turn a spec into a scheme with checked parameters."""

import functools
import importlib
import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import pydantic

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.presets import load_presets

_FIRST_OPTION = re.compile(r"[,:]\s*(?=[A-Za-z_][\w.-]*\s*=)")
_ADD_DECORATOR = re.compile(rb'\n@\w+\.add\("(.+)"\)')
AnyCase = pydantic.BeforeValidator(lambda text: str(text).lower())
"""A validator that makes a parameter with `Literal` values case-insensitive."""


@dataclass(frozen=True)
class Spec:
    """`NAME[:ARG][,KEY=VALUE]...`, `NAME:KEY=VALUE,...` or `PATH[,KEY=VALUE]...`."""

    head: str
    options: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Self:
        if "\0" in text:
            raise InputError(f"spec {text!r} contains a null character. Remove it")
        head, *rest = _FIRST_OPTION.split(text.strip(), maxsplit=1)
        options: dict[str, str] = {}
        for pair in filter(str.strip, "".join(rest).split(",")):
            key, equals, value = (part.strip() for part in pair.partition("="))
            key = key.lower().replace("-", "_")
            if not (key and equals and value):
                raise InputError(f'"{pair}" is not of the form KEY=VALUE')
            if key in options:
                raise InputError(f"{key} is given twice. Remove one occurrence")
            options[key] = value
        return cls(head.strip(), options)

    @property
    def name(self) -> str:
        return self.head.partition(":")[0].strip().lower()

    @property
    def argument(self) -> str:
        return self.head.partition(":")[2].strip()

    def with_options(self, options: Mapping[str, str]) -> Self:
        return replace(self, options=self.options | dict(options))

    def __str__(self) -> str:
        pairs = ",".join(f"{key}={value}" for key, value in self.options.items())
        is_name = re.fullmatch(r"[\w+-]+", self.head)
        return f"{self.head}{':' if is_name else ','}{pairs}" if pairs else self.head


def option(default: Any, description: str, **limits: Any) -> Any:
    """Return a parameter declaration. `default` is in the user's notation, or `...` if required."""
    return pydantic.Field(default, description=description, **limits)


class Parameters(pydantic.BaseModel):
    """An immutable set of named values that are validated on construction."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, validate_default=True, defer_build=True, allow_inf_nan=False
    )

    @classmethod
    def check(cls, values: Mapping[str, Any], **context: Any) -> Self:
        """Return an instance for `values`, or raise `InputError` for the first invalid one."""
        for key in values:
            if key not in cls.model_fields:
                raise create_unknown_name_error("parameter", key, cls.model_fields)
        try:
            return cls.model_validate(values, context=context)
        except pydantic.ValidationError as error:
            raise _create_validation_error(error.errors()[0]) from None


class Scheme(Parameters):
    """A component selected by name. The docstring is its help, and the fields its parameters."""

    kind: ClassVar[str]
    """The name under which the scheme is registered."""
    argument: ClassVar[str | None] = None
    """The parameter that `NAME:ARG` sets."""

    @classmethod
    def get_summary(cls) -> str:
        return " ".join((inspect.getdoc(cls) or "").split("\n\n")[0].split())


S = TypeVar("S", bound=Scheme)
Registered = TypeVar("Registered", bound=type[Scheme])


class Registry(Generic[S]):
    """The schemes of one category. The modules of `package` are imported on demand."""

    def __init__(self, category: str, package: str = "", preset_directory: str = "") -> None:
        self.category, self._preset_directory = category, preset_directory
        self._pending_package = package
        """The package of the built-in schemes, or "" once all its modules are imported."""
        self._schemes: dict[str, Any] = {}
        self.schemes_by_suffix: dict[str, str] = {}
        """The scheme that reads a bare path with each suffix, where it is not `file`."""

    def add(self, name: str) -> Callable[[Registered], Registered]:
        def register(scheme: Registered) -> Registered:
            if not scheme.__module__.startswith("rascnet."):
                self._check_new_name(name)
            scheme.kind = name
            self._schemes[name] = scheme
            return scheme

        return register

    def _check_new_name(self, name: str) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_+-]*", name):
            raise InputError(f'scheme name "{name}" is invalid. Use lower-case letters and digits')
        if name in self.presets or self.schemes.get(name, object).__module__.startswith("rascnet."):
            raise InputError(
                f'there is already a {self.category} called "{name}". Choose another name'
            )

    @property
    def schemes(self) -> dict[str, type[S]]:
        """All schemes by name. This imports every module, so prefer `get` for a single name."""
        if self._pending_package:
            package = importlib.import_module(self._pending_package)
            self._pending_package = ""
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
        return self._schemes

    @property
    def presets(self) -> dict[str, dict[str, Any]]:
        return load_presets(self._preset_directory) if self._preset_directory else {}

    def get(self, name: str) -> type[S] | None:
        """Return the scheme `name`, or None. If possible, import only the module that adds it."""
        modules = _index_scheme_modules(self._pending_package) if self._pending_package else {}
        if name in modules:
            importlib.import_module(modules[name])
        is_known = name in self._schemes or name in self.presets
        return (self._schemes if is_known else self.schemes).get(name)

    def find(self, name: str) -> type[S]:
        if scheme := self.get(name):
            return scheme
        raise create_unknown_name_error(self.category, name, [*self.schemes, *self.presets])

    def resolve_spec(self, spec: Spec) -> Spec:
        """Return `spec` with a path or a preset name expanded to the spec of a scheme."""
        if self.is_file_spec(spec) and self.get("file"):
            name = self.schemes_by_suffix.get(Path(spec.head).suffix.lower(), "file")
            return Spec(name, {"path": spec.head} | spec.options)
        if not self.get(spec.name) and spec.head.lower() in self.presets:
            return Spec.parse(self.presets[spec.name]["spec"]).with_options(spec.options)
        return spec

    def create(self, spec: Spec, **context: Any) -> S:
        spec = self.resolve_spec(spec)
        scheme, options = self.find(spec.name), spec.options
        if spec.argument:
            if scheme.argument is None or scheme.argument in options:
                raise InputError(f'"{spec.argument}" is not of the form KEY=VALUE')
            options = {scheme.argument: spec.argument} | options
        return scheme.check(options, **context)

    def is_file_spec(self, spec: Spec, directory: Path = Path()) -> bool:
        """Return whether `spec` is a path. Scheme names take precedence; `./NAME` is a file."""
        is_registered = self.get(spec.name) or spec.name in self.presets
        return not is_registered and is_path_like(spec.head, directory)


@functools.cache
def _index_scheme_modules(package: str) -> dict[str, str]:
    """Return the module of each scheme that a decorator in the source of `package` names."""
    (directory,) = importlib.import_module(package).__path__
    return {
        name.decode(): ".".join([package, *path.relative_to(directory).with_suffix("").parts])
        for path in Path(directory).rglob("*.py")
        for name in _ADD_DECORATOR.findall(path.read_bytes())
    }


def is_path_like(text: str, directory: Path = Path()) -> bool:
    return bool(re.search(r"[./\\]", text.partition(":")[0])) or os.path.isfile(directory / text)


def _create_validation_error(details: Any) -> InputError:
    """Return the `InputError` for one entry of `pydantic.ValidationError.errors()`."""
    key = details["loc"][0] if details["loc"] else None
    if details["type"] == "missing":
        return InputError(f"{key} is required")
    if details["type"] != "value_error":
        return InputError(details["msg"].replace("Input", f'"{details["input"]}"', 1), option=key)
    cause = details["ctx"]["error"]
    error = cause if isinstance(cause, InputError) else InputError(str(cause))
    return error.with_context(key) if key else error
