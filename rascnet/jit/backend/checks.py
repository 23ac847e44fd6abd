"""The lowering of user kernels, whose failures and `print` calls are passed to `jit.failures`."""

import json
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, compiler, compiler_machinery, errors, lowering
from numba.core import ir as numba_ir
from numba.core.typed_passes import NativeLowering

from rascnet.jit.backend.lowering import WORD
from rascnet.jit.failures import MESSAGE_SYMBOL

_BYTE_POINTER = ir.IntType(8).as_pointer()
_RUNTIME_PREFIXES = ("numba_", "NRT_", "Py", "_Py")
"""The symbols of Numba's and Python's runtimes, which cached code cannot link to."""


def emit_message(builder: Any, parts: list[Any], **location: Any) -> None:
    """Emit a call to `failures.MESSAGE_HANDLER`. Each of `parts` is text or an LLVM number."""
    values = [part for part in parts if not isinstance(part, str)]
    words = cgutils.alloca_once(builder, WORD, max(len(values), 1))
    for index, value in enumerate(values):
        word = builder.gep(words, [WORD(index)])
        builder.store(value, builder.bitcast(word, value.type.as_pointer()))
    formats = {"double": "d", "i64": "q", "i1": "?"}
    encoded = [part if isinstance(part, str) else [formats[str(part.type)]] for part in parts]
    text = cgutils.make_bytearray(json.dumps({"parts": encoded} | location).encode() + b"\0")
    constant = cgutils.global_constant(builder.module, builder.module.get_unique_name("text"), text)
    handler_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER] * 2)
    handler = cgutils.get_or_insert_function(builder.module, handler_type, MESSAGE_SYMBOL)
    builder.call(handler, [builder.bitcast(each, _BYTE_POINTER) for each in (constant, words)])


class _IntegerDivisionCheck(callconv.NumpyErrorModel):
    """Fails on an integer division by zero. Floats follow IEEE 754."""

    def fp_zero_division(self, builder: Any, exc_args: Any = None, loc: Any = None) -> bool:
        is_integer = bool(exc_args) and exc_args[0].startswith("integer")
        if is_integer:
            builder.emit_failure(exc_args[0])
        return is_integer


class _CheckedLower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        self._line = self.func_ir.func_id.firstlineno
        self.context.error_model = _IntegerDivisionCheck(self.call_conv)
        self.builder.emit_failure = self._emit_failure

    def _emit_failure(self, *parts: Any) -> None:
        function = self.func_ir.func_id.func
        location = {"module": function.__module__, "line": self._line}
        emit_message(self.builder, [f"{function.__name__}:", *parts], **location)
        self.call_conv.return_exc(self.builder)

    def lower_inst(self, inst: Any) -> None:
        if inst.loc.filename == self.func_ir.func_id.filename:  # Otherwise it is inlined code.
            self._line = inst.loc.line
        try:
            super().lower_inst(inst)
            needs_runtime = any(name.startswith(_RUNTIME_PREFIXES) for name in self.module.globals)
        except errors.NumbaRuntimeError:
            needs_runtime = True
        if needs_runtime:
            raise errors.UnsupportedError(
                "it needs Python's runtime. A kernel cannot allocate, or use strings or `random`",
                numba_ir.Loc(self.func_ir.func_id.filename, self._line),
            )

    def _get_message_part(self, argument: Any) -> Any:
        if not isinstance(argument, numba_ir.Var):
            return str(argument)
        source = self.typeof(argument.name)
        if isinstance(source, types.StringLiteral):
            return source.literal_value
        targets = (
            (types.Boolean, types.boolean),
            (types.Integer, types.int64),
            (types.Float, types.float64),
        )
        for kind, target in targets:
            if isinstance(source, kind):
                return self.context.cast(self.builder, self.loadvar(argument.name), source, target)
        raise errors.UnsupportedError("it can show only numbers and constant text", argument.loc)

    def lower_print(self, inst: Any) -> None:
        emit_message(self.builder, [self._get_message_part(each) for each in inst.args])

    def lower_static_raise(self, inst: Any) -> None:
        name = getattr(inst.exc_class, "__name__", "Exception")
        parts = [self._get_message_part(each) for each in inst.exc_args or ()]
        self._emit_failure(f"{name}:" if parts else name, *parts)

    lower_dynamic_raise = lower_static_raise


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _CheckedLoweringPass(NativeLowering):
    _name = "checked_lowering"
    lowering_class = _CheckedLower


class CheckedCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_CheckedLoweringPass if each is NativeLowering else each, description)
            for each, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


def find_runtime_symbol(module: Any) -> str | None:
    """Return a symbol of Numba's or Python's runtime that the linked `module` needs, if any."""
    names = (
        each.name for each in (*module.functions, *module.global_variables) if each.is_declaration
    )
    return next((name for name in names if name.startswith(_RUNTIME_PREFIXES)), None)
