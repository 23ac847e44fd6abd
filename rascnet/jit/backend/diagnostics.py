"""Turn a failure to compile a kernel into one error with its file and line."""

import dis
import re

from rascnet.errors import InputError
from rascnet.jit.digests import CompiledFunction

_UNSUPPORTED_OPCODES = {
    "BEFORE_WITH": "a `with` statement",
    "FORMAT_SIMPLE": "an f-string",
    "FORMAT_VALUE": "an f-string",
    "FORMAT_WITH_SPEC": "an f-string",
    "IMPORT_NAME": "an import",
    "PUSH_EXC_INFO": "a `try` statement",
    "STORE_GLOBAL": "an assignment to a global",
    "YIELD_VALUE": "`yield`",
}
_DEBUG_HINT = "It works only with --debug"
_RANDOM_REASON = "`random` ignores the run's seed. Use hash64 of rascnet.runtime.rng"


def create_compile_error(
    kernel: CompiledFunction, reason: str, line: int | None = None
) -> InputError:
    code = kernel.function.__code__
    reason = f"{code.co_name} cannot be compiled: {reason}"
    return InputError(reason, path=code.co_filename, line=line or code.co_firstlineno)


def check_statements(kernel: CompiledFunction) -> None:
    """Reject the statements that Numba would miscompile, or report without their cause."""
    line = None
    for instruction in reversed(list(dis.get_instructions(kernel.function))):
        line = getattr(instruction.positions, "lineno", None) or line
        if statement := _UNSUPPORTED_OPCODES.get(instruction.opname):
            raise create_compile_error(kernel, f"it has {statement}. {_DEBUG_HINT}", line)
        if (instruction.opname, instruction.argval) == ("LOAD_GLOBAL", "random"):
            raise create_compile_error(kernel, _RANDOM_REASON, line)


def explain_numba_error(kernel: CompiledFunction, error: Exception) -> InputError:
    text, path = str(error), kernel.function.__code__.co_filename
    reason = next(each for each in text.splitlines() if each.strip() and "Failed in" not in each)
    if match := re.search(r"Untyped global name '(\w+)'", reason):
        reason = f"{match[1]} is not a kernel or a constant. {_DEBUG_HINT}"
    elif match := re.search(r"NameError: name '(\w+)' is not defined", text):
        reason = f"{match[1]} is not defined"
    elif match := re.search(r"\w+ has no field .*", text):
        reason = match[0]
    elif match := re.search(r">>> (\w+\(.*\))", text):
        reason = f"{match[1]} is not supported. A kernel cannot allocate, and an index is an int"
    elif match := re.match(r"(?:Cannot cast|No conversion from) (.*?) to (\S+?):? ", reason):
        reason = f"a value of type {match[1]} is used where {match[2]} is declared"
    elif "cannot be determined" in reason:
        reason = "the type of a value is unknown. `:=` is not supported"
    reason = re.sub(r"rascnet[\w.]*\.(?=[A-Z])", "", reason)
    location = re.search(rf"{re.escape(path)} \((\d+)", text)
    line = int(location[1]) if location else getattr(vars(error).get("loc"), "line", None)
    return create_compile_error(kernel, reason, line)
