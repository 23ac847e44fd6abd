"""Notes about options and input columns that have no effect on a placement."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from rascnet.allocation.model import FAILURE_LEVELS, Problem, format_unused_notes
from rascnet.allocation.policies.base import Policy
from rascnet.allocation.policies.co_scheduling import CoScheduler
from rascnet.allocation.requests.base import NETWORK_COLUMN_PREFIXES
from rascnet.scenario.hardware import get_profile_options
from rascnet.specs import Parameters, Spec
from rascnet.topology.model import LinkDefaults

PACKET_OPTIONS = (
    *("queue", "mtu", "header", "pfc", "buffer", "switching"),
    *("credits", "vcs", "vc_buffer", "credit_delay", "vc_allocation", "threads"),
)
"""The options that affect only simulated traffic."""
_NOT_SIMULATED = "no traffic is simulated. Add --simulate"


class UnusedOptions(NamedTuple):
    """Finds the non-default options that have no effect on `problem`."""

    changed_options: dict[str, Any]
    problem: Problem
    policy: Policy
    link_defaults: LinkDefaults
    is_simulated: bool
    has_random_input: bool

    def list_notes(self) -> list[str]:
        problem, policy = self.problem, self.policy
        option_notes = [
            f"--{name.replace('_', '-')} has no effect: {reason}."
            for name, reason in dict(self._find_unused_options()).items()
            if name in self.changed_options
        ]
        return [
            *option_notes,
            *self._list_sharing_notes(),
            *self._list_plan_notes(),
            *self._list_request_notes(),
            *self._list_failure_notes(),
            *self._list_chosen_failure_notes(),
            *self._list_migration_notes(),
            *format_unused_notes("policy", policy, policy.find_unused_parameters(problem)),
        ]

    def _find_unused_options(self) -> Iterator[tuple[str, str]]:
        """Yield the name of each option that would have no effect, and the reason."""
        problem, topology = self.problem, self.problem.hardware.topology
        if self.link_defaults.rate_bps not in topology.rate_bps:
            yield "link", "the topology specifies the rate of every link"
        if self.link_defaults.latency_ps not in topology.latency_ps:
            yield "latency", "the topology specifies the latency of every link"
        if not problem.jobs:
            yield from ((name, "there is no --workload") for name in ("rank_demand", "engine"))
        if "requests" not in self.changed_options:
            yield "load_capacity", "there is no --requests"
        if self.is_simulated or problem.jobs:
            return
        yield from ((name, _NOT_SIMULATED) for name in PACKET_OPTIONS)
        is_random = self.has_random_input or self.policy.uses_seed(problem)
        if not (is_random or problem.failures.is_enabled or self._has_random_failure()):
            yield "seed", "the resources, the requests and the policy are deterministic"
        if self.policy.uses_routing:
            return
        yield "stack", _NOT_SIMULATED
        need_columns = [
            name for name in problem.requests.columns if name.startswith(NETWORK_COLUMN_PREFIXES)
        ]
        if not any(name.startswith("traffic_") for name in need_columns):
            yield "link", f"no request specifies traffic, and {_NOT_SIMULATED}"
        if not (need_columns or problem.can_fail):
            for name in ("latency", "switch_latency", "nic_latency"):
                yield name, f"no request specifies a latency limit, and {_NOT_SIMULATED}"

    def _has_random_failure(self) -> bool:
        return any(
            Spec.parse(text).name == "random" for text in self.changed_options.get("fail", ())
        )

    def _list_sharing_notes(self) -> Iterator[str]:
        problem = self.problem
        if "pool_size" in self.changed_options and not (problem.remote or problem.pooled):
            yield "--pool-size has no effect: no resource is shared. See --pool and --remote."
        for option in ("pool", "remote"):
            for name in dict.fromkeys(self.changed_options.get(option, ())):
                prefix = f"--{option} {name} has no effect"
                if not problem.requests[name].sum():
                    yield f"{prefix}: no request demands {name}."
                elif option == "remote" and name in problem.pooled:
                    yield f"{prefix}: {name} is pooled."
                elif option == "remote" and name in problem.hardware.remote:
                    yield f"{prefix}: these resources already make {name} remote."

    def _list_plan_notes(self) -> Iterator[str]:
        if not (plan := self.problem.plan):
            return
        sections = (plan.common, *plan.resources.values())
        for key in ("raw", "demand"):
            if any(getattr(section, key) is not None for section in sections):
                yield f"plan: {key} has no effect: only `rascnet capacity` reads it."

    def _list_request_notes(self) -> Iterator[str]:
        problem, requests = self.problem, self.problem.requests
        if not self.is_simulated:
            if not problem.plan and requests["tier"].n_unique() > 1:
                yield "requests: tier has no effect without --plan or --simulate."
            if requests["group"].is_not_null().any():
                yield "requests: group has no effect without --simulate."
        for resources in itertools.combinations(problem.hardware.resources, 2):
            pair = "_".join(resources)
            if set(resources).isdisjoint(problem.remote + problem.pooled):
                yield from (
                    f"requests: {need}{pair} has no effect: {' and '.join(resources)} are always "
                    "on one node. See --pool and --remote."
                    for need in NETWORK_COLUMN_PREFIXES
                    if f"{need}{pair}" in requests
                )

    def _list_failure_notes(self) -> list[str]:
        failures = self.problem.failures
        reasons: dict[str, str] = {}
        if self.problem.is_batch:
            reason = "all requests start at once, so nothing fails at random"
            reasons |= dict.fromkeys(("repair_s", "migrate"), reason)
        if FAILURE_LEVELS.index(failures.level) < FAILURE_LEVELS.index("blades"):
            reasons["backup"] = "only blades and switches have a backup, and they cannot fail"
        if not failures.is_enabled:
            parameters = [name for name in type(failures).model_fields if name != "level"]
            reasons = dict.fromkeys(parameters, "the level is none. Specify one, such as blades")
        if self.problem.chosen_failures:
            reasons.pop("migrate", None)
        return format_unused_notes("failures", failures, reasons)

    def _list_migration_notes(self) -> Iterator[str]:
        problem, parameters = self.problem, type(self.problem.migration).model_fields
        is_co_scheduled = isinstance(self.policy, CoScheduler)
        if is_co_scheduled and "timeline" not in self.changed_options:
            is_co_scheduled = False
            yield f"policy: {self.policy.kind} migrates requests only during --timeline."
        reasons = {} if self.is_simulated else {"priority": _NOT_SIMULATED}
        if not problem.migration.size:
            reasons |= dict.fromkeys(("state", "rate", "priority"), "size=0 copies nothing")
        if not is_co_scheduled:
            reasons["pause"] = "only a co-scheduling policy in --timeline migrates live"
            if not (problem.can_fail and problem.failures.migrate):
                reasons = dict.fromkeys(parameters, "nothing migrates. See --fail and --failures")
        if "migration" in self.changed_options:
            yield from format_unused_notes("migration", problem.migration, reasons)

    def _list_chosen_failure_notes(self) -> Iterator[str]:
        last_s, texts = self.problem.period_s[1], self.changed_options.get("fail", ())
        for text, failure in zip(texts, self.problem.chosen_failures, strict=True):
            if failure.at_s >= last_s:
                yield f"--fail {text} has no effect: the last request ends at {last_s:.9g} s."
            for key in ("rate", "delay"):
                if key in Spec.parse(text).options and not self.is_simulated:
                    yield f"fail: {key} has no effect: {_NOT_SIMULATED}."


def get_changed_options(options: Parameters) -> dict[str, Any]:
    """Return the fields that differ from their defaults and from the hardware profile.

    A saved placement sets every field.
    """
    defaults = {name: field.default for name, field in type(options).model_fields.items()}
    defaults |= get_profile_options(dict(options))
    return {name: value for name, value in options if value != defaults[name]}


def list_snapshot_notes(at_s: float | None, problem: Problem) -> list[str]:
    """Return a note if `at_s` is outside the lifetime of every request."""
    requests = problem.requests
    if at_s is None or ((requests["start_s"] <= at_s) & (requests["end_s"] > at_s)).any():
        return []
    first_s, last_s = problem.period_s
    return [
        f"No request is running at --at-s {at_s:.15g}. "
        f"The requests span {first_s:.9g} to {last_s:.9g} s."
    ]
