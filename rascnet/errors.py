"""The exceptions that are reported to users without a traceback."""

import contextlib
import difflib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

EXIT_BAD_INPUT, EXIT_FAILED, EXIT_INTERRUPTED = 2, 3, 130


class InputError(ValueError):
    """Invalid input. The constructor formats the message as `PATH:LINE: OPTION: REASON`.

    Attributes:
        reason: The message without its prefixes: the invalid value and the remedy.
        option: The outermost option or parameter whose value is invalid, if known.
        path: The innermost file that contains the invalid input, if any.
        line: The line number in `path`, counted from 1, if known.
    """

    def __init__(
        self,
        reason: str,
        *,
        option: str | None = None,
        path: Path | str | None = None,
        line: int | None = None,
    ) -> None:
        location = f"{path}:{line}" if path and line else path
        super().__init__(": ".join(str(part) for part in (location, option, reason) if part))
        self.reason, self.option = reason, option
        self.path, self.line = Path(path) if path else None, line

    def with_context(self, context: object, line: int | None = None) -> "InputError":
        """Return a copy whose message is prefixed with `context`, and with `line` if given.

        A `Path` sets `path` and `line`, unless a file is already known. An identifier sets
        `option`. Any other `context` changes only the message.
        """
        error = InputError(f"{context}:{line}: {self}" if line else f"{context}: {self}")
        vars(error).update(vars(self))
        if isinstance(context, os.PathLike):
            if self.path is None:
                error.path, error.line = Path(context), line
        elif isinstance(context, str) and context.isidentifier():
            error.option = context
        return error


class LimitError(MemoryError):
    """A run has exceeded a documented limit."""


class SolverError(RuntimeError):
    """An optimisation solver failed, so neither a solution nor infeasibility is known."""


class StallError(RuntimeError):
    """Some flows can never finish."""


def describe_memory_error(error: MemoryError) -> str:
    """Return a one-line description of `error`, without NumPy's array shape and data type."""
    if isinstance(error, LimitError):
        return str(error)
    return f"out of memory: {str(error).partition(' for an array')[0]}".removesuffix(": ")


@contextlib.contextmanager
def add_error_context(context: object, line: int | None = None) -> Iterator[None]:
    """Apply `InputError.with_context` to any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise error.with_context(context, line) from None


def create_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `known`, suggesting the closest match."""
    names = sorted(known)
    matches = difflib.get_close_matches(name.lower(), names, n=1)
    suggestion = f' Did you mean "{matches[0]}"?' if matches else ""
    available = ", ".join(names) or "none"
    return InputError(f'no {kind} is called "{name}".{suggestion} Available: {available}.')
