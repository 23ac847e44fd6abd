"""The options of a placement, and their conversion to an allocation problem."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic

from rascnet.allocation.costs import TOTAL_KEYS, parse_unit_rates, summarise_costs
from rascnet.allocation.model import (
    MAX_TIME_S,
    Failures,
    Hardware,
    JobRequest,
    MigrationParameters,
    Problem,
    RequestTable,
    create_stream_rng,
    format_unused_notes,
)
from rascnet.allocation.policies.base import POLICIES
from rascnet.allocation.requests.base import REQUESTS, Requests
from rascnet.allocation.resources.base import RESOURCES, HardwareContext
from rascnet.allocation.resources.transforms import divide_into_pools
from rascnet.allocation.tiers import EXAMPLE_PLAN_NAME, TierPlan
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.placement.failures import build_chosen_failures, split_failure_spec
from rascnet.placement.jobs import append_ranks, list_job_requests, parse_rank_demand
from rascnet.placement.load_capacity import OWN_CAPACITY, parse_load_capacity
from rascnet.placement.notes import (
    PACKET_OPTIONS,
    UnusedOptions,
    get_changed_options,
    list_snapshot_notes,
)
from rascnet.placement.offered_traffic import WireParameters
from rascnet.placement.timeline.interval import Interval, parse_interval
from rascnet.plugins import load_plugins
from rascnet.scenario.config import Scenario, StringList, Threads
from rascnet.scenario.failures import parse_failure
from rascnet.scenario.hardware import ProfileOptions
from rascnet.scenario.inputs import shorten_input_paths
from rascnet.scenario.options import PathMapper, make_spec_rewriter, rewrite_path_option
from rascnet.scenario.stacks import parse_stack
from rascnet.specs import Registry, Spec, option
from rascnet.topology.base import TOPOLOGIES, build_topology
from rascnet.workload.base import WORKLOADS

REGISTRIES_BY_OPTION: dict[str, Registry[Any]] = {
    "topology": TOPOLOGIES,
    "resources": RESOURCES,
    "requests": REQUESTS,
    "policy": POLICIES,
}
ALL_NODES = "all"
_SCENARIO_OPTIONS = (
    "stack",
    "engine",
    "hardware",
    "link",
    "latency",
    "switch_latency",
    "nic_latency",
    "seed",
    *PACKET_OPTIONS,
)


def _parse_resource_names(value: Any) -> tuple[str, ...]:
    texts = value if isinstance(value, list | tuple) else [value]
    parts = (part for text in texts for part in str(text).lower().replace(",", "+").split("+"))
    return tuple(part.strip() for part in parts if part.strip() not in ("", "none"))


def _parse_pool_size(value: Any) -> str:
    text = str(value).strip().lower()
    if text != ALL_NODES and not (re.fullmatch(r"[0-9]{1,9}", text) and int(text) >= 1):
        raise InputError(f'"{value}" is neither a node count of at least 1 nor {ALL_NODES}')
    return text


PoolSize = Annotated[str, pydantic.BeforeValidator(_parse_pool_size)]
ResourceNames = Annotated[tuple[str, ...], pydantic.BeforeValidator(_parse_resource_names)]
Text = Annotated[str, pydantic.BeforeValidator(str)]


def _parse_pairs(text: str | None) -> dict[str, str]:
    spec = Spec.parse(f",{text or ''}")
    if positional := spec.head.strip(", "):
        raise InputError(f'"{positional}" is not of the form KEY=VALUE')
    return spec.options


def _copy_scenario_option(name: str) -> Any:
    field = Scenario.model_fields[name]
    return option(field.default, field.description or "")


def _relocate_plan_path(text: str, map_path: PathMapper, base_directory: Path) -> str:
    return (
        text if text == EXAMPLE_PLAN_NAME else rewrite_path_option(text, map_path, base_directory)
    )


class Placement(ProfileOptions):
    path_rewriters: ClassVar = {
        **{
            key: make_spec_rewriter(REGISTRIES_BY_OPTION[key])
            for key in ("topology", "resources", "requests")
        },
        "workload": make_spec_rewriter(WORKLOADS),
        "plan": _relocate_plan_path,
        "plugin": rewrite_path_option,
    }

    topology: str | None = option(
        None, "Topology; by default, that of the resources, or a single switch"
    )
    resources: str = option(..., "Resources of the nodes: a CSV file or a spec")
    requests: str | None = option(None, "Requests to place: a CSV file or a spec")
    workload: StringList = option(
        (), "Job whose ranks are placed and run: training, a trace or a collective. May repeat"
    )
    rank_demand: Text | None = option(
        None, "RESOURCE=AMOUNT,...: the demand of each rank; by default, one gpu or else one node"
    )
    load_capacity: Text | None = option(
        None,
        f"RESOURCE=AMOUNT,...: the capacity that load= is relative to, or {OWN_CAPACITY}. "
        "By default, the total of the resources; in a study, of its reference point",
    )
    policy: str = option("first-fit", "Placement policy")
    pool: ResourceNames = option((), "Resource that a request may split across several nodes")
    remote: ResourceNames = option((), "Resource that a request may use on one remote node")
    pool_size: PoolSize = option(
        ALL_NODES, f"Number of consecutive nodes that share resources, or {ALL_NODES} of a domain"
    )
    price: Text | None = option(
        None, "ITEM=NUMBER,...: the price of a switch_port, a cable, or one unit of a resource"
    )
    power: Text | None = option(None, "ITEM=WATTS,...: the power of the same items as in price")
    plan: Text | None = option(
        None, f"Tier plan for admission control: a TOML file, or {EXAMPLE_PLAN_NAME}"
    )
    failures: str | None = option(
        None, "Failure level: none, components, blades, switches or links; then KEY=VALUE,..."
    )
    fail: StringList = option(
        (),
        "link:A-B, node:N or random:SHARE, with at= and repair= on the requests' clock. May repeat",
    )
    migration: str | None = option(
        None, f"KEY=VALUE,... for any of {', '.join(MigrationParameters.model_fields)}"
    )
    replicate: ResourceNames = option(
        (), "Remote or pooled resource of which a request keeps a replica on another node"
    )
    reliability: float | None = option(
        None, "Minimum reliability of an accepted request", gt=0, le=1
    )
    front: bool = option(False, "Also compute the Pareto front of acceptance and reliability")
    at_s: float | None = option(
        None,
        "Time of the snapshot to draw or simulate, in seconds; by default, the busiest",
        ge=0,
        le=MAX_TIME_S,
    )
    simulate: bool = option(False, "Simulate the snapshot's traffic on the packet engine")
    wire: str | None = option(
        None, f"Simulate, with KEY=VALUE,... for any of {', '.join(WireParameters.model_fields)}"
    )
    timeline: str | None = option(
        None, "from=TIME,to=TIME[,step=TIME,warmup=TIME]: run that interval on the packet engine"
    )
    stack: str = option("tcp", "Network stack of the simulated traffic")
    engine: Text = _copy_scenario_option("engine")
    hardware: Text = _copy_scenario_option("hardware")
    link: Text = _copy_scenario_option("link")
    latency: Text = _copy_scenario_option("latency")
    queue: Text | None = _copy_scenario_option("queue")
    mtu: Text = _copy_scenario_option("mtu")
    header: Text = _copy_scenario_option("header")
    switching: Text = _copy_scenario_option("switching")
    switch_latency: Text = _copy_scenario_option("switch_latency")
    nic_latency: Text = _copy_scenario_option("nic_latency")
    credits: bool | None = _copy_scenario_option("credits")
    vcs: int | None = _copy_scenario_option("vcs")
    vc_buffer: Text | None = _copy_scenario_option("vc_buffer")
    credit_delay: Text | None = _copy_scenario_option("credit_delay")
    vc_allocation: Text = _copy_scenario_option("vc_allocation")
    pfc: bool | None = _copy_scenario_option("pfc")
    buffer: Text | None = _copy_scenario_option("buffer")
    plugin: StringList = _copy_scenario_option("plugin")
    threads: Annotated[Threads, pydantic.Field(exclude=True)] = _copy_scenario_option("threads")
    debug: Annotated[bool, pydantic.Field(exclude=True)] = _copy_scenario_option("debug")
    seed: int = option(1, "Random seed; every policy gets the same requests and failures")

    @pydantic.model_validator(mode="after")
    def _check_jobs(self) -> Self:
        if not (self.requests or self.workload):
            raise InputError("requests is required, unless --workload specifies a job")
        if self.workload and self.timeline:
            raise InputError("jobs run only in a snapshot. Remove --timeline", option="workload")
        if self.build_scenario().engine == "fluid" and self.parse_wire():
            reason = "fluid runs only jobs. Remove --simulate, --wire and --timeline"
            raise InputError(reason, option="engine")
        return self

    @pydantic.model_validator(mode="after")
    def _check_wire(self) -> Self:
        self.parse_wire()
        self.parse_timeline()
        return self

    @pydantic.model_validator(mode="after")
    def _check_failures(self) -> Self:
        self.parse_migration()
        for text in self.fail:
            parse_failure(split_failure_spec(text)[0])
        return self

    @pydantic.model_validator(mode="after")
    def _check_load_capacity(self) -> Self:
        parse_load_capacity(self.load_capacity)
        return self

    @pydantic.field_validator(*TOTAL_KEYS)
    @classmethod
    def _check_unit_rates(cls, text: str | None) -> str | None:
        parse_unit_rates(text)
        return text

    def compute_costs(self, hardware: Hardware) -> dict[str, Any]:
        """Return the summary entries for `price` and `power`."""
        return summarise_costs(hardware, {name: getattr(self, name) for name in TOTAL_KEYS})

    def build_scenario(self, **options: Any) -> Scenario:
        return Scenario.check({name: getattr(self, name) for name in _SCENARIO_OPTIONS} | options)

    def parse_wire(self) -> WireParameters | None:
        """Return the parameters of `wire`, or None if no traffic is to be simulated."""
        mtu_bytes = self.build_scenario().mtu_bytes
        if not (self.simulate or self.wire or self.timeline):
            return None
        with add_error_context("wire"):
            return WireParameters.check(_parse_pairs(self.wire), mtu_bytes=mtu_bytes)

    def parse_timeline(self) -> Interval | None:
        with add_error_context("timeline"):
            return parse_interval(_parse_pairs(self.timeline)) if self.timeline else None

    def parse_migration(self) -> MigrationParameters:
        """Return the parameters of `migration`. The default `size` is `migration` of `wire`."""
        wire = self.parse_wire()
        defaults = {"size": wire.migration} if wire and wire.migration else {}
        with add_error_context("migration"):
            return MigrationParameters.check(defaults | _parse_pairs(self.migration))

    def create_scheme(self, key: str) -> Any:
        """Return the scheme that the option `key` of `REGISTRIES_BY_OPTION` specifies."""
        load_plugins(self.plugin)
        with add_error_context(key):
            return REGISTRIES_BY_OPTION[key].create(Spec.parse(getattr(self, key)))

    def build_hardware(self, rng: np.random.Generator) -> Hardware:
        resources, links = self.create_scheme("resources"), self.build_scenario().link_defaults
        topology = build_topology(self.topology, links) if self.topology else None
        with add_error_context("resources"):
            context = HardwareContext(topology, links, rng)
            hardware: Hardware = resources.build_transformed_hardware(context)
        if self.pool_size != ALL_NODES:
            hardware = divide_into_pools(hardware, int(self.pool_size))
        unused = resources.find_unused_parameters(has_topology=topology is not None)
        notes = format_unused_notes("resources", resources, unused)
        return replace(hardware, notes=(*hardware.notes, *notes))

    def build_problem(self) -> Problem:
        """Read and validate all input, and return the allocation problem with its notes."""
        load_plugins(self.plugin)
        scenario = self.build_scenario()
        routing = parse_stack(self.stack, scenario.mtu_bytes).routing
        plan = TierPlan.read_file(self.plan) if self.plan else None
        rngs = {
            purpose: create_stream_rng(self.seed, purpose) for purpose in ("resources", "requests")
        }
        source = self.create_scheme("requests") if self.requests else None
        hardware = self.build_hardware(rngs["resources"])
        for key in ("pool", "remote", "replicate"):
            if unknown_names := set(getattr(self, key)) - set(hardware.resources):
                error = create_unknown_name_error(
                    "resource", min(unknown_names), hardware.resources
                )
                raise error.with_context(key)
        if local := set(self.replicate) - {*hardware.remote, *self.remote, *self.pool}:
            raise InputError(
                f"{min(local)} is always on the primary node. Add --remote or --pool for it",
                option="replicate",
            )
        failures = self._parse_failures(hardware)
        chosen_failures = build_chosen_failures(self.fail, hardware, self.seed)
        event_times_s = [failure.at_s + 1 for failure in chosen_failures]
        if interval := self.parse_timeline():
            event_times_s.append(interval.to_s)
        requests = self._build_requests(source, hardware, rngs["requests"]) if source else None
        jobs, requests = self._add_jobs(requests, hardware)
        if plan and (tier := requests.table["tier"].to_numpy().max()) > len(plan.common.slo):
            raise InputError(
                f"tier {tier} exceeds the plan's tier count of {len(plan.common.slo)}. "
                "Add tiers to the plan, or change the requests' tiers",
                option="requests",
            )
        problem = Problem(
            hardware,
            requests.table,
            failures,
            remote=hardware.remote + self.remote,
            pooled=self.pool,
            plan=plan,
            max_hazard=-math.log(self.reliability) if self.reliability else math.inf,
            routing=routing,
            switch_latency_ps=scenario.switching_settings.switch_latency_ps,
            nic_latency_ps=scenario.switching_settings.nic_latency_ps,
            seed=self.seed,
            chosen_failures=chosen_failures,
            migration=self.parse_migration(),
            replicated=self.replicate,
            jobs=jobs,
            min_end_s=max(event_times_s, default=-math.inf),
        )
        input_notes = (*hardware.topology.notes, *hardware.notes, *requests.notes)
        notes = (*map(shorten_input_paths, input_notes), *self._list_option_notes(problem, rngs))
        return replace(problem, notes=notes)

    def _parse_failures(self, hardware: Hardware) -> Failures:
        with add_error_context("failures"):
            failures = Failures.parse(self.failures or "", hardware.default_failure_level)
        for key in ("reliability", "front"):
            if getattr(self, key) and not failures.is_enabled:
                raise InputError(
                    "requires failures, but the failure level is none. "
                    "Specify a level with --failures",
                    option=key,
                )
        return failures

    def _build_requests(
        self, source: Requests, hardware: Hardware, rng: np.random.Generator
    ) -> RequestTable:
        capacity = parse_load_capacity(self.load_capacity)
        notes = [
            f"--load-capacity: {name} has no effect: no resource has that name."
            for name in capacity
            if name not in hardware.resources
        ]
        if capacity and len(notes) == len(capacity):
            error = create_unknown_name_error("resource", next(iter(capacity)), hardware.resources)
            raise error.with_context("load_capacity")
        if self.load_capacity and not source.load:
            notes = ["--load-capacity has no effect: --requests has no load=."]
        with add_error_context("requests"):
            requests = source.build_table(hardware, rng, capacity)
        return replace(requests, notes=(*requests.notes, *notes))

    def _add_jobs(
        self, requests: RequestTable | None, hardware: Hardware
    ) -> tuple[tuple[JobRequest, ...], RequestTable]:
        """Return the jobs of `workload`, and `requests` followed by one request for each rank."""
        if requests and not self.workload:
            return (), requests
        with add_error_context("rank_demand"):
            demand = parse_rank_demand(_parse_pairs(self.rank_demand), hardware)
        jobs = list_job_requests(self.workload, demand, hardware, self.build_scenario())
        return jobs, append_ranks(requests, jobs, demand, hardware, self.at_s)

    def _list_option_notes(
        self, problem: Problem, rngs: Mapping[str, np.random.Generator]
    ) -> list[str]:
        """Return notes on unused options. `rngs` are the generators that built `problem`."""
        has_random_input = any(
            rng.bit_generator.state != create_stream_rng(self.seed, purpose).bit_generator.state
            for purpose, rng in rngs.items()
        )
        unused = UnusedOptions(
            get_changed_options(self),
            problem,
            self.create_scheme("policy"),
            self.build_scenario().link_defaults,
            is_simulated=self.parse_wire() is not None,
            has_random_input=has_random_input,
        )
        return [*unused.list_notes(), *list_snapshot_notes(self.at_s, problem)]

    def list_plot_notes(self, plot: bool) -> list[str]:
        """Return a note if `at_s` is set but neither a figure nor a simulation uses it."""
        if self.at_s is None or plot or self.workload or (self.parse_wire() and not self.timeline):
            return []
        return ["--at-s has no effect: no figure is drawn, and no traffic is simulated."]
