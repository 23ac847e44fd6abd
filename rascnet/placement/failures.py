"""The failures of `--fail` on the placement's clock, and their faults on the packet engine."""

import math
from collections.abc import Sequence

import numpy as np

from rascnet.allocation.model import MAX_TIME_S, ChosenFailure, Hardware, Outage, Problem
from rascnet.engine.records import NEVER
from rascnet.engine.settings import Fault
from rascnet.errors import InputError, add_error_context
from rascnet.scenario.failures import Failure, NodeFailure, build_faults, parse_failure
from rascnet.specs import Spec
from rascnet.topology.naming import parse_node_list
from rascnet.units import parse_seconds, parse_time

_TIME_KEYS = ("at", "repair")


def split_failure_spec(text: str) -> tuple[str, float, float]:
    """Return the spec `text` without its times, and its failure and repair times in seconds."""
    with add_error_context("fail"):
        spec, times_s = Spec.parse(text), {"at": 0.0, "repair": math.inf}
        if "loss" in spec.options:
            raise InputError(f"{text}: a placement does not support loss=. Use rate=, or remove it")
        for key in (key for key in _TIME_KEYS if key in spec.options):
            with add_error_context(key):
                times_s[key] = parse_seconds(spec.options[key], MAX_TIME_S)
        if times_s["repair"] <= times_s["at"]:
            raise InputError(
                f"{text}: repair must come after the start time. Increase repair= or decrease at="
            )
    options = {key: value for key, value in spec.options.items() if key not in _TIME_KEYS}
    return str(Spec(spec.head, options)), times_s["at"], times_s["repair"]


def build_chosen_failures(
    texts: Sequence[str], hardware: Hardware, seed: int
) -> tuple[ChosenFailure, ...]:
    """Return the failures for the specs `texts`, which select the same hardware as in a run."""
    topology, parts = hardware.topology, [split_failure_spec(text) for text in texts]
    faults = build_faults(tuple(spec for spec, _, _ in parts), topology, seed)
    failures = []
    for (spec, at_s, repair_s), fault in zip(parts, faults, strict=True):
        scheme = parse_failure(spec)
        if isinstance(scheme, NodeFailure) and not scheme.rate:
            offsets = parse_node_list(topology, scheme.nodes, "node")
        else:
            offsets = topology.node_count + np.unique(fault.links // 2)
        elements = tuple((len(hardware.components) + offsets).tolist())
        failures.append(ChosenFailure(elements, at_s, repair_s, fault.rate_bps, fault.delay_ps))
    return tuple(failures)


def get_detection_delay_ps(problem: Problem, outage: Outage) -> int:
    """Return the time that routing and clients take to learn of `outage`, or of its repair."""
    for failure in problem.chosen_failures:
        if failure.at_s == outage.at_s and outage.element in failure.elements:
            return failure.delay_ps
    return parse_time(Failure.model_fields["delay"].default)


def build_interval_faults(
    problem: Problem, outages: Sequence[Outage], from_s: float, to_s: float
) -> tuple[Fault, ...]:
    """Return the faults from `from_s`, which is the engine's time 0, until `to_s`.

    A component has no links, so it causes no fault. Repairs after `to_s` are omitted.
    """
    topology, first_node = problem.hardware.topology, len(problem.hardware.components)
    events = [(outage, 0) for outage in outages if outage.element >= first_node] + [
        (slowdown, failure.rate_bps)
        for failure in problem.chosen_failures
        for slowdown in failure.slowdowns
    ]
    faults = []
    for outage, rate_bps in events:
        if outage.at_s > to_s or outage.repair_s <= max(from_s, outage.at_s):
            continue
        if (node := outage.element - first_node) < topology.node_count:
            cables = np.flatnonzero((topology.ends == node).any(axis=1))
        else:
            cables = np.array([node - topology.node_count])
        at_ps = max(convert_to_ps(outage.at_s, from_s), 0)
        repair_ps = convert_to_ps(outage.repair_s, from_s) if outage.repair_s <= to_s else NEVER
        links, delay_ps = (
            np.append(2 * cables, 2 * cables + 1),
            get_detection_delay_ps(problem, outage),
        )
        faults.append(Fault(links, at_ps, repair_ps, delay_ps, rate_bps))
    return tuple(faults)


def convert_to_ps(time_s: float, origin_s: float) -> int:
    """Return the engine time of the finite `time_s`, if the engine starts at `origin_s`."""
    return round((time_s - origin_s) * 1e12)
