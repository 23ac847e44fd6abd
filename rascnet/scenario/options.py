"""The base class of scenario and placement options: TOML files, input paths and fingerprints."""

import contextlib
import functools
import hashlib
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import pydantic

from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.io.files import read_toml
from rascnet.io.input_snapshot import InputSnapshot
from rascnet.io.input_snapshot import compute_stored_name as compute_stored_name
from rascnet.io.memory_inputs import MemoryInput, find_memory_inputs, get_memory_input
from rascnet.specs import Parameters, Registry, Spec, is_path_like

FORMAT = 2
"""The format version of scenario files and results. `_migrate_format_1` describes version 1."""
_FILE_OPTIONS = ("path", "sizes", "trace", "group_file")
"""The parameters whose value may be a path."""

PathMapper = Callable[[Path], Path]
OptionRewriter = Callable[[str, PathMapper, Path], str]
"""Applies a `PathMapper` to the paths in an option's text, given their base directory."""


def rewrite_path_option(text: str, map_path: PathMapper, _directory: Path) -> str:
    return map_path(Path(text)).as_posix()


def make_spec_rewriter(registry: Registry[Any]) -> OptionRewriter:
    return functools.partial(_rewrite_spec_paths, registry)


class Options(Parameters):
    """All options that determine a result, as the user specified them."""

    path_rewriters: ClassVar[Mapping[str, OptionRewriter]] = {}
    """The rewriter for each field that may contain input paths."""
    _memory_inputs: list[MemoryInput] = pydantic.PrivateAttr()
    """References that keep the in-memory inputs of these options readable."""

    def model_post_init(self, _context: Any, /) -> None:
        texts = [vars(self).get(key) for key in self.path_rewriters]
        self._memory_inputs = find_memory_inputs(str(texts))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        options = super().model_copy(update=update, deep=deep)
        Options.model_post_init(options, None)
        return options

    @classmethod
    def read_option_file(cls, path: Path, known: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options in the TOML file `path`, with paths resolved against its directory.

        Keys must be in `known`. The result may name a plug-in, so options that will be run must
        come from `merge_with_file`.
        """
        file_values = read_toml(path)
        with add_error_context(path):
            values: dict[str, Any] = {}
            for spelling, value in file_values.items():
                if (key := spelling.lower().replace("-", "_")) in values:
                    raise InputError(f"{key} is given twice, in different spellings. Keep one")
                values[key] = value
            is_saved = "format" in values
            check_format(version := values.pop("format", FORMAT))
            if str(version) == "1":
                _migrate_format_1(values)
            if unknown_keys := values.keys() - known.keys():
                raise create_unknown_name_error("option", min(unknown_keys), known)
            if is_saved:
                cls.adjust_saved_values(values)
            if "out" in values:
                values["out"] = path.parent / str(values["out"])
            return values | cls._rewrite_paths(values, path.parent.joinpath, path.parent)

    @classmethod
    def adjust_saved_values(cls, values: dict[str, Any]) -> None:
        """Modify `values`, which were read from a file that rascnet wrote."""

    @classmethod
    def merge_with_file(
        cls, file: Path | str | None, known: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the options in `file` with `overrides` applied. Reject plug-ins only in `file`."""
        values = cls.read_option_file(Path(file), known) if file else {}
        if (plugins := values.get("plugin")) and "plugin" not in overrides:
            paths = [str(item) for item in (plugins if isinstance(plugins, list) else [plugins])]
            flags = [argument for path in paths for argument in ("--plugin", path)]
            raise make_untrusted_plugin_error(file, flags, f"plugin={paths}")
        return values | dict(overrides)

    @classmethod
    def _rewrite_paths(
        cls, values: Mapping[str, Any], map_path: PathMapper, directory: Path
    ) -> dict[str, Any]:
        def rewrite_value(rewriter: OptionRewriter, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(rewrite_value(rewriter, item) for item in value)
            return (
                rewriter(value, map_path, directory) if value and isinstance(value, str) else value
            )

        return {
            key: rewrite_value(rewriter, values[key])
            for key, rewriter in cls.path_rewriters.items()
            if key in values
        }

    def map_input_paths(self, map_path: PathMapper) -> Self:
        """Return a copy in which `map_path` has been applied to the path of each input."""
        return self.model_copy(update=self._rewrite_paths(vars(self), map_path, Path()))

    def to_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps({"format": FORMAT} | self.model_dump(exclude_none=True))

    def list_input_paths(self) -> list[Path]:
        paths = []

        def record_path(path: Path) -> Path:
            paths.append(path)
            return path

        self.map_input_paths(record_path)
        return paths

    @contextlib.contextmanager
    def snapshot_inputs(self) -> Iterator[InputSnapshot]:
        """Yield a snapshot, which is filled after the block has read the input files.

        Raises `InputError` if a file was modified during the block. In-memory inputs are immutable,
        so the snapshot encodes them only on demand.
        """

        def list_file_paths() -> list[Path]:
            return [path for path in self.list_input_paths() if not get_memory_input(path)]

        inputs, versions = InputSnapshot(), {}
        with contextlib.suppress(InputError, OSError):  # The readers report these with a location.
            versions = {path: _get_file_version(path) for path in list_file_paths()}
        yield inputs
        inputs.update({path: inputs[path] for path in list_file_paths()})
        for path, version in versions.items():
            if _get_file_version(path) != version:
                raise InputError("the file was modified while being read. Run again", path=path)

    def compute_fingerprint(self, inputs: InputSnapshot | None = None) -> str:
        """Return a digest of the options and of their input files' contents, in any directory.

        The contents are those in `inputs`, or by default those on disk.
        """
        portable = self.map_input_paths(
            compute_stored_name if inputs is None else lambda path: inputs[path].stored_name
        )
        return hashlib.sha256(portable.to_toml().encode()).hexdigest()

    def write_with_inputs(self, path: Path, inputs: InputSnapshot) -> None:
        """Write the TOML file to `path`, and beside it the copy in `inputs` of each input file."""
        for input_path in self.list_input_paths():
            inputs[input_path].write_copy(path.parent)
        portable = self.map_input_paths(lambda input_path: inputs[input_path].stored_name)
        path.write_text(portable.to_toml(), "utf-8")


def make_untrusted_plugin_error(
    file: Path | str | None, flags: Sequence[str], keyword: str
) -> InputError:
    """Return the error for a plug-in named only in `file`. `flags` or `keyword` would allow it."""
    remedy = f"If you trust it, add {shlex.join(flags)} (in Python, {keyword})"
    reason = f"a plug-in is Python code, which runs only if you name it. {remedy}"
    return InputError(reason, option="plugin", path=file)


def check_format(version: object) -> None:
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(
            f"format {version} is not supported: this rascnet reads formats 1 to {FORMAT}"
        )


def _migrate_format_1(values: dict[str, Any]) -> None:
    """Remove the keys that format 1 always wrote, where they now have another meaning.

    `pfc = false` left PFC to the stack, and the fluid engine ignored `queue`.
    """
    if values.get("pfc") is False:
        del values["pfc"]
    vary = values.get("vary")
    engines = (
        vary.get("engine") if isinstance(vary, dict) and "engine" in vary else values.get("engine")
    )
    if "fluid" in str(engines).lower():
        values.pop("queue", None)


def _get_file_version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_path_option(key: str, value: str, directory: Path) -> bool:
    is_trace_directory = key == "path" and os.path.isdir(directory / value)
    return is_trace_directory or (key in _FILE_OPTIONS and is_path_like(value, directory))


def _rewrite_spec_paths(
    registry: Registry[Any], text: str, map_path: PathMapper, directory: Path
) -> str:
    spec = Spec.parse(text)
    if spec.argument and getattr(registry.get(spec.name), "argument", None) == "path":
        spec = Spec(spec.name, {"path": spec.argument} | spec.options)
    paths = {
        key: map_path(Path(value)).as_posix()
        for key, value in spec.options.items()
        if _is_path_option(key, value, directory)
    }
    if registry.is_file_spec(spec, directory):
        return str(Spec(map_path(Path(spec.head)).as_posix(), spec.options | paths))
    return str(spec.with_options(paths)) if paths else text
