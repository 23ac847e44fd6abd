"""The entry point: dispatch to commands, and map exceptions to exit statuses."""

import atexit
import gc
import importlib
import logging
import os
import sys
from typing import Any

import click

from rascnet import __version__
from rascnet.errors import (
    EXIT_BAD_INPUT,
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    InputError,
    SolverError,
    create_unknown_name_error,
    describe_memory_error,
)
from rascnet.frame_stack import call_with_reserved_stack
from rascnet.lazy_imports import enable_lazy_imports
from rascnet.memory import limit_malloc_arenas
from rascnet.plugins import locate_plugin_errors
from rascnet.signals import interrupt_on_sigterm

COMMANDS = (
    *("capacity", "compare", "curve", "explain", "list", "place", "plot", "pool", "reproduce"),
    *("run", "service", "topology", "workload"),
)
"""The command names. Each names a module that defines `command` and is imported on demand."""
_GC_THRESHOLD = 500_000
"""Defers garbage collection, which during imports and at exit costs 20% of a small run."""


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = importlib.import_module(f"rascnet.commands.{cmd_name}").command
            return command
        if ctx.resilient_parsing:
            return None
        raise create_unknown_name_error("command", cmd_name, COMMANDS)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with locate_plugin_errors():
                return super().invoke(ctx)
        except InputError as error:
            _exit_with_error(str(error), EXIT_BAD_INPUT)
        except (SolverError, ChildProcessError) as error:
            _exit_with_error(str(error), EXIT_FAILED)
        except BrokenPipeError:
            raise
        except OSError as error:
            reason = error.strerror or str(error)
            _exit_with_error(
                f"{error.filename}: {reason}" if error.filename else reason, EXIT_BAD_INPUT
            )
        except MemoryError as error:
            _exit_with_error(describe_memory_error(error), EXIT_FAILED)
        except KeyboardInterrupt:
            _exit_with_error("interrupted", EXIT_INTERRUPTED)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), file=sys.stderr)


def _exit_with_error(message: str, status: int) -> None:
    line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)
    click.echo(f"rascnet: {line}", err=True)
    sys.exit(status)


@click.group("rascnet", cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rascnet")
def program() -> None:
    """Simulate a rack fabric at packet level, and report flow completion times."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle OpenBLAS threads busy-wait.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Discovery reads every distribution.
    enable_lazy_imports()
    limit_malloc_arenas()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    log = logging.getLogger("rascnet")
    log.setLevel(logging.INFO)
    log.addHandler(_StderrHandler())
    try:
        with interrupt_on_sigterm():
            call_with_reserved_stack(lambda: program(prog_name="rascnet"))
    except SystemExit as exit_request:
        if exit_request.code == EXIT_INTERRUPTED:
            os._exit(EXIT_INTERRUPTED)  # An interrupted LLVM can crash at interpreter shutdown.
        raise
