"""Numba types and lowering for structs and spans.

Each load and store carries type-based alias analysis (TBAA) metadata that names its field, so LLVM
can keep other fields in registers.
"""

import operator
from collections.abc import Callable
from typing import Any, get_args, get_origin

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, errors, imputils
from numba.core.typing import templates

from rascnet.jit.structs import (
    BOUNDS_CHECKS,
    Span,
    Struct,
    describe_unknown_field,
    get_dtype,
    get_inline_array,
    get_inline_struct,
    is_number,
    is_struct,
)

WORD = ir.IntType(64)
_ONE = WORD(1)
_WIDENED_TYPES = {"i": types.int64, "u": types.int64, "f": types.float64, "b": types.boolean}


class StructType(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__qualname__}")

    @property
    def key(self) -> Any:
        """The struct class. Numba interns types by key, and a name does not identify a layout."""
        return self.struct

    def can_convert_to(self, context: Any, other: Any) -> Any:
        if isinstance(other, StructType) and issubclass(self.struct, other.struct):
            return numba.core.typeconv.Conversion.safe
        return None


class SpanType(types.SimpleIterableType):
    def __init__(self, element: Any) -> None:
        self.element = element
        stored = get_numba_type(element) if is_struct(element) else get_dtype(element)
        super().__init__(f"Span[{stored}]", SpanIteratorType(self, f"SpanIterator[{stored}]"))

    @property
    def key(self) -> Any:
        return self.element


class SpanIteratorType(types.SimpleIteratorType):
    def __init__(self, span: SpanType, name: str) -> None:
        self.span = span
        super().__init__(name, get_numba_type(span.element))

    @property
    def key(self) -> Any:
        return self.span.key


def get_numba_type(annotation: Any) -> Any:
    """Return the Numba type for `annotation`. `Any` maps to an opaque struct pointer."""
    if annotation is None:
        return types.none
    if is_number(annotation):
        return _WIDENED_TYPES[get_dtype(annotation).kind]
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([get_numba_type(part) for part in get_args(annotation)])
    if get_origin(annotation) is Span:
        return SpanType(get_args(annotation)[0])
    if array := get_inline_array(annotation):
        return SpanType(array.element)
    if get_origin(annotation) is Callable:
        parameters, returns = get_args(annotation)
        returns = types.void if returns in (None, type(None)) else get_numba_type(returns)
        return types.ExternalFunctionPointer(returns(*map(get_numba_type, parameters)), id)
    return StructType(Struct if annotation is Any else get_inline_struct(annotation) or annotation)


extending.register_model(StructType)(extending.models.OpaqueModel)


@extending.register_model(SpanType)
class _SpanModel(extending.models.StructModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        super().__init__(manager, span, [("address", types.voidptr), ("length", types.int64)])


@extending.register_model(SpanIteratorType)
class _SpanIteratorModel(extending.models.StructModel):
    def __init__(self, manager: Any, iterator: SpanIteratorType) -> None:
        members = [("span", iterator.span), ("index", types.EphemeralPointer(types.int64))]
        super().__init__(manager, iterator, members)


@imputils.lower_cast(StructType, StructType)
def _cast_to_base(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return value


class _MemoryLocation:
    """A typed pointer to one stored value, with its TBAA tag."""

    def __init__(
        self, context: Any, builder: Any, address: Any, annotation: Any, alias_name: str
    ) -> None:
        self.context, self.builder = context, builder
        self.value_type = get_numba_type(annotation)
        self.storage_type = (
            numba.from_dtype(get_dtype(annotation)) if is_number(annotation) else self.value_type
        )
        self.model = context.data_model_manager[self.storage_type]
        self.pointer = builder.bitcast(address, self.model.get_data_type().as_pointer())
        add_metadata = builder.module.add_metadata
        node = add_metadata([alias_name, add_metadata(["rascnet"]), WORD(0)])
        self.alias_tag = add_metadata([node, node, WORD(0)])

    def load(self) -> Any:
        data = self.builder.load(self.pointer)
        data.set_metadata("tbaa", self.alias_tag)
        value = self.model.from_data(self.builder, data)
        return self.context.cast(self.builder, value, self.storage_type, self.value_type)

    def store(self, value: Any, source_type: Any) -> None:
        value = self.context.cast(self.builder, value, source_type, self.storage_type)
        store = self.builder.store(self.model.as_data(self.builder, value), self.pointer)
        store.set_metadata("tbaa", self.alias_tag)


def _locate_field(
    context: Any, builder: Any, struct: StructType, pointer: Any, name: str
) -> _MemoryLocation:
    field = struct.struct.layout[name]
    address = builder.gep(pointer, [WORD(field.offset)], inbounds=True)
    return _MemoryLocation(
        context, builder, address, field.annotation, f"{field.owner.__name__}.{name}"
    )


@templates.infer_getattr
class _FieldTemplate(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        if name not in struct.struct.layout:
            raise errors.TypingError(describe_unknown_field(struct.struct, name))
        return get_numba_type(struct.struct.layout[name].annotation)


@extending.lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, pointer: Any, name: str) -> Any:
    field = struct.struct.layout[name]
    if get_inline_struct(field.annotation):
        return builder.gep(pointer, [WORD(field.offset)], inbounds=True)
    if array := get_inline_array(field.annotation):
        address = builder.gep(pointer, [WORD(field.offset)], inbounds=True)
        return cgutils.make_anonymous_struct(builder, [address, WORD(array.length)])
    return _locate_field(context, builder, struct, pointer, name).load()


@extending.lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    annotation = signature.args[0].struct.layout[name].annotation
    if get_inline_struct(annotation) or get_inline_array(annotation):
        raise errors.UnsupportedError(f"{name} is stored inline. Copy it with copy_record")
    _locate_field(context, builder, signature.args[0], values[0], name).store(
        values[1], signature.args[1]
    )


def emit_element_address(
    builder: Any, span: SpanType, value: Any, index: Any, length: Any = _ONE
) -> Any:
    """Emit the address of element `index` of the span `value`.

    A user kernel fails unless `length` elements from `index` are in bounds. With BOUNDS_CHECKS, a
    built-in one aborts the process.
    """
    emit_failure = getattr(builder, "emit_failure", None)
    if emit_failure or BOUNDS_CHECKS:
        size = builder.extract_value(value, 1)
        is_bad_index = builder.icmp_unsigned(">", index, size)
        is_bad_length = builder.icmp_unsigned(">", length, builder.sub(size, index))
        with cgutils.if_unlikely(builder, builder.or_(is_bad_index, is_bad_length)):
            if emit_failure:
                emit_failure("index", index, "is outside a span of length", size)
            else:
                _emit_abort(builder, span, index, size)
    offset = builder.mul(index, WORD(get_dtype(span.element).itemsize), flags=["nsw"])
    return builder.gep(builder.extract_value(value, 0), [offset], inbounds=True)


def _emit_abort(builder: Any, span: SpanType, index: Any, size: Any) -> None:
    abort = ir.FunctionType(ir.VoidType(), [])
    message = f"{builder.function.name}: index %lld is outside a {span} of length %lld\n"
    cgutils.printf(builder, message, index, size)
    builder.call(cgutils.get_or_insert_function(builder.module, abort, "abort"), [])


def emit_element_load(context: Any, builder: Any, span: SpanType, value: Any, index: Any) -> Any:
    address = emit_element_address(builder, span, value, index)
    if is_struct(span.element):
        return address
    return _MemoryLocation(context, builder, address, span.element, span.name).load()


def emit_llvm_call(builder: Any, name: str, returns: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`, with the return type `returns`."""
    function_type = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments, **options)


def register_builtin(
    function: Any, *accepted_types: Any, returns: Callable[..., Any]
) -> Callable[[Any], Any]:
    """Return a decorator that registers a code generator for `function` on `accepted_types`."""

    class Typing(templates.AbstractTemplate):
        def generic(self, argument_types: Any, keywords: Any) -> Any:
            if len(argument_types) != len(accepted_types) or not all(
                map(isinstance, argument_types, accepted_types)
            ):
                return None
            argument_types = [
                types.int64 if isinstance(argument_type, types.Integer) else argument_type
                for argument_type in argument_types
            ]
            return returns(*argument_types)(*argument_types)

    templates.infer_global(function)(Typing)
    return extending.lower_builtin(function, *accepted_types)  # type: ignore[no-any-return]


@register_builtin(
    operator.getitem, SpanType, types.Integer, returns=lambda s, _: get_numba_type(s.element)
)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return emit_element_load(context, builder, signature.args[0], *values)


@register_builtin(
    operator.setitem, SpanType, types.Integer, types.Type, returns=lambda *_: types.none
)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    span, _, source_type = signature.args
    address = emit_element_address(builder, span, values[0], values[1])
    _MemoryLocation(context, builder, address, span.element, span.name).store(
        values[2], source_type
    )


@register_builtin(len, SpanType, returns=lambda _: types.int64)
def _get_length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], 1)


@extending.intrinsic
def _make_subspan(typing_context: Any, span: Any, start: Any, length: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.make_anonymous_struct(
            builder, [emit_element_address(builder, span, *values), values[2]]
        )

    return span(span, types.int64, types.int64), generate_code


@extending.overload_method(SpanType, "subspan", inline="always")
def _overload_subspan(span: Any, start: Any, length: Any) -> Any:
    def subspan(span: Any, start: Any, length: Any) -> Any:
        return _make_subspan(span, start, length)

    return subspan


@extending.overload_method(SpanType, "fill", inline="always")
def _overload_fill(span: Any, value: Any) -> Any:
    def fill(span: Any, value: Any) -> Any:
        for index in range(len(span)):
            span[index] = value

    return fill


@extending.lower_builtin("getiter", SpanType)
def _create_iterator(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    index = cgutils.alloca_once_value(builder, WORD(0))
    return cgutils.make_anonymous_struct(builder, [values[0], index])


@extending.lower_builtin("iternext", SpanIteratorType)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _advance_iterator(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    value, position = builder.extract_value(values[0], 0), builder.extract_value(values[0], 1)
    index = builder.load(position)
    is_valid = builder.icmp_signed("<", index, builder.extract_value(value, 1))
    result.set_valid(is_valid)
    with builder.if_then(is_valid):
        result.yield_(emit_element_load(context, builder, signature.args[0].span, value, index))
        builder.store(builder.add(index, WORD(1), flags=["nsw"]), position)
