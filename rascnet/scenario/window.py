"""The measuring window: its validation, and the intervals that are derived from it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import WAITING
from rascnet.errors import InputError
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import RawResults
from rascnet.units import MAX_TIME_PS, PS_PER_UNIT, select_time_unit

_CHECKPOINT_FRACTIONS = np.geomspace(2**-10, 1, 81)
"""Fractions of the arrival period. They are geometric because a run can end at any point in it."""


def find_first_start_ps(records: NDArray[Any]) -> int:
    """Return the earliest start time among the `Flow` records, or 0 if there are none."""
    starts_ps = records["start_ps"][records["predecessor_count"] == 0]
    return int(starts_ps.min()) if len(starts_ps) else 0


def get_utilisation_interval_ps(
    resolved: ResolvedScenario, records: NDArray[Any], end_ps: int
) -> tuple[int, int]:
    """Return the part of the measuring window between the first flow's start and `end_ps`."""
    first_ps, last_ps = resolved.scenario.window_ps
    last_ps = min(last_ps, end_ps)
    return min(max(first_ps, find_first_start_ps(records)), last_ps), last_ps


def get_load_period_ps(resolved: ResolvedScenario, end_ps: int) -> tuple[int, int]:
    """Return the part of the measuring window, up to `end_ps`, in which open-loop flows arrive."""
    arrivals, (first_ps, last_ps) = resolved.flows.arrivals, resolved.scenario.window_ps
    return (
        max(first_ps, min(each.first_ps for each in arrivals)),
        min(last_ps, resolved.scenario.until_ps, end_ps, max(each.last_ps for each in arrivals)),
    )


def choose_checkpoints_ps(resolved: ResolvedScenario, end_ps: int) -> NDArray[np.int64]:
    """Return the ascending times, up to `end_ps`, at which delivered bytes are logged."""
    if not resolved.flows.arrivals:
        return np.zeros(0, np.int64)
    first_ps, last_ps = get_load_period_ps(resolved, end_ps)
    origin_ps = min(each.first_ps for each in resolved.flows.arrivals)
    offsets_ps = (_CHECKPOINT_FRACTIONS[:-1] * max(last_ps - origin_ps, 0)).astype(np.int64)
    return np.union1d(origin_ps + offsets_ps, [first_ps, last_ps])


def check_window_before_run(resolved: ResolvedScenario) -> None:
    """Raise InputError if the window excludes every start time and all are known in advance."""
    flows = resolved.flows.table.filter(background=False)
    if flows.is_empty() or flows["is_client"].any() or (flows["predecessor_count"] > 0).any():
        return
    if not flows["start_ps"].is_between(*resolved.scenario.window_ps, closed="left").any():
        raise _create_empty_window_error(resolved, flows["start_ps"].to_numpy())


def check_window_after_run(
    resolved: ResolvedScenario, raw: RawResults, measured_count: int
) -> None:
    """Raise InputError if the window excluded all traffic of a complete run.

    `measured_count` is the number of foreground flows and client accesses in the window.
    """
    table, records = resolved.flows.table, raw.flows
    if (
        resolved.scenario.window_ps == (0, MAX_TIME_PS + 1)
        or measured_count
        or raw.cause is not None
    ):
        return
    is_foreground = ~table["background"].to_numpy()
    has_start = (records["predecessor_count"] == 0) | (records["state"] != WAITING)
    starts_ps = records["start_ps"][is_foreground & has_start]
    # A client starts operations until it finishes.
    client_ends_ps = records["finish_ps"][is_foreground & table["is_client"].to_numpy()]
    if len(starts_ps):
        raise _create_empty_window_error(
            resolved, np.append(starts_ps, client_ends_ps[client_ends_ps > 0])
        )


def _create_empty_window_error(
    resolved: ResolvedScenario, starts_ps: NDArray[np.int64]
) -> InputError:
    scenario = resolved.scenario
    measure = f", measure={scenario.measure}" if scenario.measure else ""
    earliest, latest = (_format_exact_time(ps) for ps in (starts_ps.min(), starts_ps.max()))
    return InputError(
        f"warmup={scenario.warmup}{measure}: no foreground flow or operation starts in the "
        f"measuring window. Start times range from {earliest} to {latest}. "
        "Choose a window that contains some of them"
    )


def _format_exact_time(time_ps: int) -> str:
    """Return `time_ps` with all its digits, so that 2 s and 2.0001 s are distinguishable."""
    unit = select_time_unit(time_ps)
    return f"{time_ps / PS_PER_UNIT[unit]:.15g}{unit}"
