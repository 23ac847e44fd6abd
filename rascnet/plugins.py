"""Load plug-ins: Python files that register schemes in the same way as the built-in modules."""

import contextlib
import functools
import hashlib
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from pathlib import Path

from rascnet.errors import InputError

_MODULE_PREFIX = "rascnet_plugin_"


def load_plugins(paths: Iterable[Path | str]) -> None:
    files = tuple((Path(path).absolute(), Path(path).read_bytes()) for path in paths)
    if files:
        _execute_plugins(files)


@functools.lru_cache(1)
def _execute_plugins(files: tuple[tuple[Path, bytes], ...]) -> None:
    """Execute `files` as modules named by content hash, so that edited kernels recompile."""
    for path, source in files:
        module = types.ModuleType(_MODULE_PREFIX + hashlib.sha256(source).hexdigest()[:32])
        module.__file__, sys.modules[module.__name__] = str(path), module
        try:
            code = compile(source, path, "exec")
        except SyntaxError as error:
            raise InputError(error.msg, path=path, line=error.lineno) from None
        with locate_plugin_errors():
            exec(code, vars(module))


@contextlib.contextmanager
def locate_plugin_errors() -> Iterator[None]:
    """Turn an exception that passes through a plug-in into an InputError at the plug-in's line."""
    try:
        yield
    except Exception as error:
        locations = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)
        ]
        if not locations or (isinstance(error, InputError) and error.path):
            raise
        (path, line), is_expected = locations[-1], isinstance(error, InputError)
        reason = str(error) if is_expected else f"{type(error).__name__}: {error}"
        raise InputError(reason, path=path, line=line) from error
