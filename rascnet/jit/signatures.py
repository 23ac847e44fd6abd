"""Check that a kernel has the signature of the hook that it is assigned to."""

from typing import Any, get_args, get_origin

from rascnet.errors import InputError
from rascnet.jit.digests import CompiledFunction
from rascnet.jit.structs import Struct, get_dtype, is_number, is_struct


def create_kernel_error(function: Any, reason: str) -> InputError:
    """Return an error at the definition of the Python `function`."""
    code = function.__code__
    return InputError(reason, path=code.co_filename, line=code.co_firstlineno)


def check_signature(kernel: CompiledFunction, hook_name: str, annotation: Any) -> None:
    """Raise InputError unless `kernel` can be called as the `Callable` type `annotation`."""
    parameters, returns = get_args(annotation)
    is_compatible = (
        len(kernel.parameters) == len(parameters)
        and all(map(_accepts, kernel.parameters, parameters))
        and (returns in (None, type(None)) or _accepts(returns, kernel.returns))
    )
    if not is_compatible:
        raise create_kernel_error(
            kernel.function,
            f"{kernel.function.__name__} has the signature "
            f"{format_signature(kernel.parameters, kernel.returns)}, but the hook {hook_name} "
            f"needs {format_signature(parameters, returns)}",
        )


def check_state_type(kernel: CompiledFunction, hook_name: str, state: Struct | None) -> None:
    """Raise InputError unless the first parameter of `kernel` accepts `state`."""
    declared, actual = kernel.parameters[0], Struct if state is None else type(state)
    if not _accepts(declared, actual):
        raise create_kernel_error(
            kernel.function,
            f"the first parameter of {kernel.function.__name__} has the type "
            f"{format_type(declared)}, but the hook {hook_name} receives a {actual.__name__}",
        )


def _accepts(declared: Any, passed: Any) -> bool:
    if is_number(declared) and is_number(passed):
        return (get_dtype(declared).kind == "f") == (get_dtype(passed).kind == "f")
    if Any in (declared, passed):
        return all(each is Any or is_struct(each) for each in (declared, passed))
    if is_struct(declared) and is_struct(passed):
        return issubclass(passed, declared)
    return bool(declared == passed)


def format_signature(parameters: list[Any], returns: Any) -> str:
    return f"({', '.join(map(format_type, parameters))}) -> {format_type(returns)}"


def format_type(annotation: Any) -> str:
    if annotation in (None, type(None)):
        return "None"
    if annotation is Any:
        return "state"
    if origin := get_origin(annotation):
        inner = format_type(get_args(annotation)[0])
        return inner if origin.__name__ == "Annotated" else f"{origin.__name__}[{inner}]"
    return str(getattr(annotation, "__name__", annotation))
