"""Detect statistics that measure a retransmission timer and not the fabric."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from rascnet.metrics.distribution import Distribution
from rascnet.results.warnings.evidence import RunEvidence
from rascnet.units import MAX_TIME_PS, format_time

_TIMEOUT_PARAMETERS = ("min_rto", "timeout")
_MIN_TIMEOUT_FRACTIONS = {"p99": 0.5, "mean": 0.25}
"""The part of each statistic from which timeouts dominate it."""
_TAIL_FRACTION = 0.01
_REMEDY = "or avoid the losses with a larger --queue, --pfc or another transport"


def check_timeouts(evidence: RunEvidence) -> Iterator[str]:
    for name, clients in evidence.client_classes.items():
        if clients["timeouts"]:
            yield from _check_client_class(name, clients, evidence.raw.parameters)
    if evidence.result.summary["timeouts"]:
        affected_classes = evidence.flows.filter((pl.col("timeouts") > 0).any().over("class"))
        for (name, stack), flows in affected_classes.group_by(
            "class", "stack", maintain_order=True
        ):
            yield from _check_flow_class(name, flows, evidence.raw.parameters[stack])


def _find_timeout(parameters: Mapping[str, Any]) -> tuple[str, int | None]:
    """Return the name of a stack's timeout parameter, and its least value in ps if it has one."""
    for name in _TIMEOUT_PARAMETERS:
        if value := parameters.get(name):
            return f"{name}=", value["min"] if isinstance(value, Mapping) else value
    return "timeout", None


def _check_flow_class(
    name: str, flows: pl.DataFrame, parameters: Mapping[str, Any]
) -> Iterator[str]:
    """Report if the mean or p99 FCT of `flows` would be much lower without their timeouts."""
    parameter, timeout_ps = _find_timeout(parameters)
    elapsed_ps, timeouts = (
        flows[key].to_numpy().astype(float) for key in ("elapsed_ps", "timeouts")
    )
    waited_ps = timeouts * (timeout_ps or MAX_TIME_PS)
    remaining_ps = np.maximum(elapsed_ps - waited_ps, np.minimum(flows["ideal_ps"], elapsed_ps))
    actual, reduced = map(Distribution.from_samples, (elapsed_ps, remaining_ps))
    for key, min_fraction in _MIN_TIMEOUT_FRACTIONS.items():
        actual_ps, reduced_ps = (each.compute_statistic(key) or 0 for each in (actual, reduced))
        if actual_ps - reduced_ps > min_fraction * actual_ps:
            duration = f" of at least {format_time(timeout_ps)}" if timeout_ps else ""
            yield (
                f"In class {name}, {np.count_nonzero(timeouts):,} of {len(flows):,} flows had "
                f"retransmission timeouts{duration}. The {key} FCT is {format_time(actual_ps)}, "
                f"and at most {format_time(reduced_ps)} with them subtracted. "
                f"Lower the stack's {parameter}, {_REMEDY}."
            )


def _check_client_class(
    name: str, clients: Mapping[str, Any], parameters: Mapping[str, Mapping[str, Any]]
) -> Iterator[str]:
    """Report if about 1% of the operations time out, or if timeouts dominate the mean latency."""
    mean_ns, count = clients["latency_at_least_ns"]["mean"], clients["operations"]
    if not count:
        return
    parameter, timeout_ps = "the workload's timeout=", clients["timeout_ps"]
    if not clients["uses_datagrams"]:
        stack_parameter, stack_timeout_ps = _find_timeout(parameters[clients["stack"]])
        if stack_timeout_ps:
            parameter, timeout_ps = f"the stack's {stack_parameter}", stack_timeout_ps
    p99_ps = 1000 * clients["latency_at_least_ns"]["p99"]
    is_tail = clients["timeouts"] >= _TAIL_FRACTION * count and p99_ps >= timeout_ps
    mean_wait_ns = clients["timeouts"] * timeout_ps / 1000 / count
    if is_tail or mean_wait_ns > _MIN_TIMEOUT_FRACTIONS["mean"] * mean_ns:
        yield (
            f"In class {name}, {count:,} operations had {clients['timeouts']:,} retransmission "
            f"timeouts of at least {format_time(timeout_ps)}. Their mean latency is "
            f"{format_time(1000 * mean_ns)}, and p99 is {format_time(p99_ps)}. "
            f"Lower {parameter}, {_REMEDY}."
        )
