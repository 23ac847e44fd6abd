"""Stop a run in which a scheme has set a value that the engine cannot use."""

from collections.abc import Callable

from rascnet.engine.records import ConnectionInfo
from rascnet.engine.state import Engine
from rascnet.errors import InputError
from rascnet.jit import is_finite, kernel, noinline_kernel
from rascnet.jit.failures import DEBUG_HINT

INVALID_WINDOW, INVALID_RATE, INVALID_TIMER, INVALID_PORT = range(1, 5)
_REASONS = {
    INVALID_WINDOW: "window.size is {:g} packets. It must be finite and positive",
    INVALID_RATE: "its rate is {:g} bit/s. It must be finite, and at least 1",
    INVALID_TIMER: "window.timer_ps is {:.0f}. It needs an on_timer hook, and a later time",
    INVALID_PORT: "route_at_hop selected port {:.0f}, which is not a wired port of that node",
}


@kernel
def is_valid_rate(rate_bps: float) -> bool:
    return is_finite(rate_bps) and rate_bps >= 1


@noinline_kernel
def report_invalid_value(engine: Engine, info: ConnectionInfo, kind: int, value: float) -> None:
    """Stop the run after this event, with an error that names the flow of `info`."""
    report = engine.invalid_value
    if report.kind == 0:
        report.kind, report.value = kind, value
        report.flow, report.time_ps = info.flow, engine.calendar.now_ps
    engine.stop_request.is_requested = True


def check_reported_values(engines: list[Engine], describe_flow: Callable[[int], str]) -> None:
    """Raise InputError for the earliest call of `report_invalid_value`, if there was one."""
    if reports := [engine.invalid_value for engine in engines if engine.invalid_value.kind]:
        report = min(reports, key=lambda each: each.time_ps)
        reason = _REASONS[report.kind].format(report.value)
        location = f"{describe_flow(report.flow)}, at {report.time_ps / 1e6:,.3f} us"
        raise InputError(f"{location}: {reason}. {DEBUG_HINT}")
