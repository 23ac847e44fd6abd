"""The kernel decorators, and the calls between Python and kernels."""

import contextlib
import ctypes
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast, get_args, get_origin

from rascnet.errors import InputError
from rascnet.jit import cache, failures, views
from rascnet.jit.digests import CompiledFunction, is_builtin, is_user_code
from rascnet.jit.signatures import check_signature, create_kernel_error
from rascnet.jit.structs import Span, Struct, get_address_and_length, is_number

F = TypeVar("F", bound=Callable[..., Any])

_installs_python_hooks = ContextVar("installs_python_hooks", default=False)
_is_interpreting = ContextVar("is_interpreting", default=False)
"""Whether the caller is a kernel that runs as Python."""


class Kernel(CompiledFunction):
    """A function that is compiled on first use, for the types in its annotations.

    Other kernels call it directly, a struct stores it as a function pointer, and Python calls it
    through ctypes.
    """

    def __init__(self, function: Callable[..., Any], inline: bool) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.inline = inline
        annotations = inspect.get_annotations(function, eval_str=True)
        code = function.__code__
        if missing := {*code.co_varnames[: code.co_argcount], "return"} - annotations.keys():
            raise InputError(
                f"the kernel {function.__name__} needs a type for {', '.join(sorted(missing))}. "
                "Annotate every parameter and the return type"
            )
        self.returns = annotations.pop("return")
        self.parameters = list(annotations.values())
        self._is_builtin = is_builtin(function)

    @property
    def address(self) -> int:
        """The machine code's address. Not memoized for user kernels, whose globals may change."""
        return self._builtin_address if self._is_builtin else cache.load_kernel(self)

    def get_hook_address(self, hook_name: str, annotation: Any) -> int:
        """Return the function pointer to store in a field of the `Callable` type `annotation`."""
        check_signature(self, hook_name, annotation)
        if is_user_code(self.function):
            failures.report_crashes(self.function.__code__.co_filename)
            if _installs_python_hooks.get():
                return cast(int, ctypes.cast(self._python_callback, ctypes.c_void_p).value)
        return self.address

    @functools.cached_property
    def _builtin_address(self) -> int:
        return cache.load_kernel(self)

    @functools.cached_property
    def _builtin_native(self) -> Any:
        return self._load_native()

    def _load_native(self) -> Any:
        return views.get_prototype(self.parameters, self.returns)(self.address)

    @functools.cached_property
    def _is_number_parameter(self) -> list[bool]:
        return [is_number(annotation) for annotation in self.parameters]

    def __call__(self, *values: Any) -> Any:
        if _is_interpreting.get():
            return self._interpret(*values)
        words: list[Any] = []
        for annotation, is_scalar, value in zip(
            self.parameters, self._is_number_parameter, values, strict=True
        ):
            if is_scalar:
                words.append(value)
            elif isinstance(annotation, type):  # A struct.
                words.append(value.address)
            else:
                words += get_address_and_length(value, annotation)
        return self._call_native(words)

    def _call_native(self, words: list[Any]) -> Any:
        result = (self._builtin_native if self._is_builtin else self._load_native())(*words)
        if failures.pending_failures:
            failures.raise_pending_failure()
        return result

    def _interpret(self, *values: Any) -> Any:
        """Run as Python. Built-in functions of numbers stay native, as hashes rely on wrapping."""
        if len(values) != len(self.parameters):
            return self.function(*values)  # Python's own TypeError names the parameters.
        if self._is_builtin and all(self._is_number_parameter) and is_number(self.returns):
            result = self._call_native(views.encode_arguments(self.parameters, values))
        else:
            result = self.function(*map(_convert_argument, self.parameters, values))
        if is_number(self.returns) and result is None:
            raise create_kernel_error(self.function, f"{self.function.__name__} returned no value")
        return _convert_argument(self.returns, result)

    @functools.cached_property
    def _python_callback(self) -> Any:
        """A C function that runs the kernel as Python. After a failure it only returns 0."""

        def run_hook(*words: Any) -> Any:
            try:
                if not failures.has_pending_failure():
                    result = call_as_python(self, *views.decode_arguments(self.parameters, words))
                    if self.returns is not None:
                        return views.encode_arguments([self.returns], [result])[0]
            except BaseException as error:
                failures.record_failure(_report_hook_error(error))
            return 0

        return views.get_prototype(self.parameters, self.returns)(run_hook)


def _convert_argument(annotation: Any, value: Any) -> Any:
    """Return `value` as a number or view of type `annotation`."""
    if is_number(annotation):
        return views.convert_number(annotation, value)
    if isinstance(value, Struct):
        return views.RecordView(type(value), value.address)
    if get_origin(annotation) is Span and not isinstance(value, views.SpanView):
        return views.SpanView(get_args(annotation)[0], *get_address_and_length(value, annotation))
    return value


def _report_hook_error(error: BaseException) -> BaseException:
    """Print the traceback of `error` within kernels, and return an error at the user's line."""
    if not isinstance(error, Exception) or isinstance(error, InputError):
        return error
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith("rascnet.jit.")
    ]
    report = traceback.TracebackException.from_exception(error)
    report.stack = traceback.StackSummary.extract(iter(frames))
    report.print()
    user_frames = [
        each for each in frames if not each[0].f_globals["__name__"].startswith("rascnet.")
    ]
    if not user_frames:
        return error
    (frame, line), reason = user_frames[-1], f"{type(error).__name__}: {error}".removesuffix(": ")
    located = InputError(
        f"{frame.f_code.co_name}: {reason}", path=frame.f_code.co_filename, line=line
    )
    located.__cause__ = error
    return located


@contextlib.contextmanager
def _set_context(variable: ContextVar[bool], value: bool) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def install_python_hooks(is_enabled: bool) -> contextlib.AbstractContextManager[None]:
    """If `is_enabled`, the user kernels that the block assigns to hooks will run as Python."""
    return _set_context(_installs_python_hooks, is_enabled or _installs_python_hooks.get())


def call_as_python(function: Callable[..., Any], *values: Any) -> Any:
    """Run the kernel `function` as plain Python, with indices and arithmetic checked."""
    with _set_context(_is_interpreting, True):
        return function(*values)


def kernel(function: F) -> F:
    """Return `function` as a kernel that is inlined into its callers. Kernels cannot allocate."""
    return cast(F, Kernel(function, inline=True))


def noinline_kernel(function: F) -> F:
    """Return `function` as a kernel that is never inlined, for large or rarely executed code."""
    return cast(F, Kernel(function, inline=False))
