"""Store the kernels' object code on disk, and load it into this process.

Importing Numba and opening its cache takes longer than most small runs, and that cache is not
invalidated by edits to a kernel's callees. This cache is keyed by a digest of all compiler inputs.
"""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import logging
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from rascnet.frame_stack import call_with_reserved_stack
from rascnet.jit import digests, failures
from rascnet.jit.digests import CompiledFunction
from rascnet.jit.structs import BOUNDS_CHECKS

_CHECKSUM_BYTES = 32
_log = logging.getLogger("rascnet")
_lock = threading.RLock()
_loading_seconds = 0.0


def get_loading_seconds() -> float:
    """Return the wall-clock time that this process has spent compiling and loading kernels."""
    return _loading_seconds


def get_cache_directory() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RASCNET_CACHE") or Path(cache_home, "rascnet"))


def load_kernel(kernel: CompiledFunction) -> int:
    """Return the address of `kernel`'s machine code, compiling it on a cache miss."""
    global _loading_seconds
    with _lock:
        start_seconds = time.perf_counter()
        symbol = _get_symbol(kernel, digests.describe_reachable(kernel, digests.describe_memoized))
        address = _get_linker().get_function_address(symbol) or _link_kernel(kernel, symbol)
        _loading_seconds += time.perf_counter() - start_seconds
        return int(address)


def _get_symbol(kernel: CompiledFunction, descriptions: dict[Any, digests.Description]) -> str:
    digest = digests.compute_digest(descriptions, _describe_toolchain())
    return f"{kernel.function.__name__}_{digest[:32]}"


def _link_kernel(kernel: CompiledFunction, symbol: str) -> Any:
    from llvmlite import binding

    path = get_cache_directory() / f"{symbol}.o"
    code = _read_object_file(path) or _compile_with_lock(kernel, symbol, path)
    _get_linker().add_object_file(binding.ObjectFileRef.from_data(code))
    _get_linker().finalize_object()
    return _get_linker().get_function_address(symbol)


def _compile_with_lock(kernel: CompiledFunction, symbol: str, path: Path) -> bytes:
    """Return the object code of `kernel`. A file lock prevents duplicate compilations."""
    _announce_compiling()
    lock_path = path.with_name(f"{kernel.function.__name__}.lock")
    with contextlib.ExitStack() as exit_stack:
        with contextlib.suppress(OSError):  # Without a writable cache, compile unlocked.
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            lock_file = exit_stack.enter_context(lock_path.open("w"))
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (code := _read_object_file(path)):
            # Imported on a cache miss only, because it imports Numba.
            from rascnet.jit.backend.compiler import compile_object_code

            descriptions = digests.describe_reachable(kernel, digests.describe_definition)
            code = call_with_reserved_stack(
                lambda: compile_object_code(kernel, symbol, _create_target_machine(), descriptions)
            )
            # A built-in constant may have been patched, or the compiler edited, since the digest.
            is_current = _digest_compiler_source() == _COMPILER_DIGEST
            if is_current and _get_symbol(kernel, descriptions) == symbol:
                _write_object_file(path, code)
        return code


@functools.cache
def _announce_compiling() -> None:
    _log.info("Compiling for this machine. It takes some seconds, and later runs skip it.")


def _read_object_file(path: Path) -> bytes | None:
    """Return the object code at `path`, or None if the file is missing or fails its checksum."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    code, checksum = contents[:-_CHECKSUM_BYTES], contents[-_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == checksum else None


def _write_object_file(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(code + hashlib.sha256(code).digest())
        os.replace(file.name, path)


@functools.cache
def _get_host_cpu() -> tuple[str, str]:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    if "+avx2" in features:
        features += ",+prefer-no-gather,+prefer-no-scatter"  # Scalar loads and stores are faster.
    return binding.get_host_cpu_name(), features


def _create_target_machine() -> Any:
    from llvmlite import binding

    name, features = _get_host_cpu()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(name, features, opt=3, jit=True)


@functools.cache
def _get_linker() -> Any:
    from llvmlite import binding

    machine = _create_target_machine()
    handler = ctypes.cast(failures.MESSAGE_HANDLER, ctypes.c_void_p)
    binding.add_symbol(failures.MESSAGE_SYMBOL, handler.value)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


@functools.cache
def _describe_toolchain() -> bytes:
    import llvmlite
    from llvmlite import binding

    versions = sys.version, llvmlite.__version__, _read_numba_version()
    target = binding.get_process_triple(), _get_host_cpu()
    return repr((versions, target, BOUNDS_CHECKS, _COMPILER_DIGEST)).encode()


def _read_numba_version() -> bytes:
    """Return the file with Numba's version and revision. Importing Numba would be slow."""
    spec = importlib.util.find_spec("numba")
    assert spec and spec.origin, "the numba package is not installed. Reinstall rascnet"
    return Path(spec.origin).with_name("_version.py").read_bytes()


def _digest_compiler_source() -> bytes:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


_COMPILER_DIGEST = _digest_compiler_source()
