"""Treat SIGTERM, which batch systems send before SIGKILL, as Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `KeyboardInterrupt` at the first SIGTERM. An existing handler takes precedence.

    Later signals are ignored, so that results can be saved: `timeout` signals the process and then
    its group.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _raise_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextlib.contextmanager
def defer_interrupts() -> Iterator[Callable[[], None]]:
    """Hold back SIGINT and SIGTERM, and yield a function that delivers them at a safe point.

    A signal that is still pending at the end of the block is delivered then.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and callable(handler := signal.getsignal(number))
    }
    pending: list[int] = []

    def record_signal(number: int, _frame: object) -> None:
        pending.append(number)

    def deliver_signals() -> None:
        if pending:
            number = signal.Signals(pending[0])
            pending.clear()
            handlers[number](number, None)

    for number in handlers:
        signal.signal(number, record_signal)
    try:
        yield deliver_signals
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is record_signal:
                signal.signal(number, handler)
    deliver_signals()


def _raise_interrupt(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # Child processes would inherit SIG_IGN.
    raise KeyboardInterrupt
