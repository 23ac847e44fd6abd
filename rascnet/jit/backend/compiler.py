"""Compile a kernel and its callees into one object file. All compiler options are set here."""

import functools
from collections.abc import Mapping
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, codegen, compiler, compiler_lock, errors, registry
from numba.core.typing import templates
from numba.extending import typeof_impl

from rascnet.errors import InputError
from rascnet.jit.backend import instructions, vectors  # noqa: F401  Registers intrinsics.
from rascnet.jit.backend.checks import CheckedCompiler, emit_message, find_runtime_symbol
from rascnet.jit.backend.diagnostics import (
    check_statements,
    create_compile_error,
    explain_numba_error,
)
from rascnet.jit.backend.lowering import get_numba_type
from rascnet.jit.digests import CompiledFunction, Description, is_user_code

_TARGET = registry.cpu_target
_descriptions: dict[Any, Description] = {}
"""The description of each definition when `_get_compile_result` memoized its results."""
_unfinished_kernels: set[CompiledFunction] = set()


class _CalleeError(Exception):
    """Carries a callee's InputError through Numba, which discards any ValueError."""


def _create_flags(is_checked: bool) -> Any:
    flags = compiler.Flags()
    flags.nrt = False  # No reference counts, and so no allocation.
    flags.error_model = "numpy"  # No exceptions.
    flags.boundscheck = is_checked  # For constant NumPy arrays. Spans have their own checks.
    if not is_checked:  # Lets `min` vectorise. Neither flag changes any rounding.
        flags.fastmath = {"nnan", "nsz"}
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    return flags


class _UnoptimisedLibrary(codegen.JITCodeLibrary):
    """The unoptimised LLVM IR of one function.

    Numba would optimise and assemble every function again for each of its callers. Doing so once,
    for the whole object file, is several times faster.
    """

    def __init__(self, kernel: CompiledFunction) -> None:
        super().__init__(_TARGET.target_context.codegen(), kernel.function.__name__)

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("alwaysinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True


@functools.cache
def _get_compile_result(kernel: CompiledFunction) -> Any:
    if kernel in _unfinished_kernels:
        raise create_compile_error(kernel, "it is recursive. Use a loop")
    _unfinished_kernels.add(kernel)
    try:
        result = _compile_function(kernel)
    except (errors.NumbaError, errors.UnsupportedBytecodeError) as error:
        raise explain_numba_error(kernel, error) from error
    except _CalleeError as error:
        raise error.args[0] from None
    finally:
        _unfinished_kernels.remove(kernel)
    if not kernel.inline:
        _prevent_inlining(result)
    _TARGET.target_context.insert_user_function(result.fndesc, result.fndesc, [result.library])
    return result


def _compile_function(kernel: CompiledFunction) -> Any:
    if is_checked := is_user_code(kernel.function):
        check_statements(kernel)
    return compiler.compile_extra(
        _TARGET.typing_context,
        _TARGET.target_context,
        kernel.function,
        args=tuple(map(get_numba_type, kernel.parameters)),
        return_type=get_numba_type(kernel.returns),
        flags=_create_flags(is_checked),
        locals={},
        library=_UnoptimisedLibrary(kernel),
        pipeline_class=CheckedCompiler if is_checked else compiler.Compiler,
    )


@functools.cache
def _get_function_type(kernel: CompiledFunction) -> Any:
    try:
        compiled, name = _get_compile_result(kernel), kernel.function.__name__
    except InputError as error:
        raise _CalleeError(error) from None
    return types.Function(
        templates.make_concrete_template(name, compiled.fndesc, [compiled.signature])
    )


typeof_impl.register(CompiledFunction)(lambda kernel, _: _get_function_type(kernel))


def compile_object_code(
    kernel: CompiledFunction, symbol: str, machine: Any, descriptions: Mapping[Any, Description]
) -> bytes:
    """Return object code that exports `kernel` as the C function `symbol`.

    `descriptions` covers every definition that `kernel` references. If any of them has changed, all
    are recompiled.
    """
    with compiler_lock.global_compiler_lock:
        if any(_descriptions.get(each, new) != new for each, new in descriptions.items()):
            _get_compile_result.cache_clear()
            _get_function_type.cache_clear()
        _descriptions.update(descriptions)
        compiled = _get_compile_result(kernel)
    module = binding.parse_assembly(
        str(_build_c_entry(compiled, compiled.fndesc.llvm_func_name, symbol).module)
    )
    for library in _list_linked_libraries(compiled.library):
        module.link_in(library._final_module, preserve=True)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    if runtime_symbol := find_runtime_symbol(module):
        raise create_compile_error(kernel, f"it needs {runtime_symbol}, from Python's runtime")
    return bytes(machine.emit_object(module))


def _list_linked_libraries(library: Any) -> list[Any]:
    """Return `library` and its transitive dependencies, in breadth-first order."""
    libraries = [library]
    for caller in libraries:
        if isinstance(caller, _UnoptimisedLibrary):  # Numba's own libraries include their callees.
            libraries += dict.fromkeys(
                each for each in caller._linking_libraries if each not in libraries
            )
    return libraries


def _prevent_inlining(compiled: Any) -> None:
    """Route calls to `compiled` through a noinline function with the C calling convention.

    With Numba's convention, each caller zeroes a result slot even on paths that skip the call.
    """
    name, module = compiled.fndesc.llvm_func_name, compiled.library._final_module
    module.get_function(name).name = f"{name}.body"
    entry = _build_c_entry(compiled, f"{name}.body", f"{name}.entry")
    entry.attributes.add("noinline")
    wrapper = ir.Function(entry.module, _get_numba_signature(compiled), name)
    wrapper.attributes.add("alwaysinline")
    builder, (result, _, *arguments) = ir.IRBuilder(wrapper.append_basic_block()), wrapper.args
    builder.store(builder.call(entry, arguments), result)
    builder.ret(wrapper.return_value.type(0))
    module.link_in(binding.parse_assembly(str(entry.module)))


def _get_numba_signature(compiled: Any) -> Any:
    convention, signature = compiled.target_context.call_conv, compiled.signature
    return convention.get_function_type(signature.return_type, signature.args)


def _build_c_entry(compiled: Any, name: str, symbol: str) -> ir.Function:
    """Return a C function `symbol` that calls the Numba function `name`.

    The wrapper hides Numba's status code and its result and exception pointers.
    """
    module = compiled.target_context.create_module(symbol)
    inner = ir.Function(module, _get_numba_signature(compiled), name)
    result_pointer, error_pointer, *arguments = inner.function_type.args
    entry = ir.Function(module, ir.FunctionType(result_pointer.pointee, arguments), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    result = cgutils.alloca_once_value(builder, result_pointer.pointee(None))
    status = builder.call(inner, [result, builder.alloca(error_pointer.pointee), *entry.args])
    function = compiled.type_annotation.func_id.func
    if is_user_code(function):  # Numba's own implementations raise with a positive status.
        with cgutils.if_unlikely(builder, builder.icmp_signed(">", status, status.type(0))):
            location = {"module": function.__module__, "line": function.__code__.co_firstlineno}
            emit_message(builder, [f"{function.__name__} raised an exception"], **location)
    builder.ret(builder.load(result))
    return entry
