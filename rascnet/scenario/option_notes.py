"""Notes on options that have no effect in a run, or only a partial effect."""

from collections.abc import Iterator, Mapping

import polars as pl

from rascnet.scenario.config import Scenario
from rascnet.scenario.hardware import NO_PROFILE, find_preset_profile
from rascnet.scenario.stacks import StackScheme
from rascnet.transport.base import Transport
from rascnet.workload.model import Flows


def describe_unused_options(
    scenario: Scenario, flows: Flows, stacks: Mapping[str, StackScheme], has_pfc: bool
) -> list[str]:
    table = flows.table.select(
        pl.col("stack").fill_null(scenario.stack),
        "pull_priority",
        "bytes",
        is_client=flows.is_rpc_client,
    )
    transports = {spec: scheme.transport for spec, scheme in stacks.items()}
    return [
        *_describe_preset_profile(scenario),
        *_describe_port_options(scenario, list(transports.values()), has_pfc),
        *_describe_credit_options(scenario, flows),
        *_describe_fluid_parameters(scenario, transports),
        *_describe_pull_priorities(table, transports),
        *_describe_datagrams(scenario, table, transports),
    ]


def _describe_preset_profile(scenario: Scenario) -> Iterator[str]:
    if NO_PROFILE != scenario.hardware == find_preset_profile(scenario.topology):
        yield f"This topology uses --hardware {scenario.hardware}. Disable it with --hardware none."


def _describe_port_options(
    scenario: Scenario, transports: list[Transport], has_pfc: bool
) -> Iterator[str]:
    if scenario.pfc_headroom and not has_pfc:
        yield f"pfc_headroom={scenario.pfc_headroom} has no effect without PFC."
    if scenario.alpha != 1 and not scenario.buffer:
        yield f"alpha={scenario.alpha:g} has no effect without buffer."
    if scenario.queue and scenario.buffer:
        yield f"queue={scenario.queue} has no effect on nodes that forward, as they use buffer."
    elif not has_pfc and all(transport.queue_per_flow for transport in transports):
        for name in ("queue", "buffer"):
            if value := getattr(scenario, name):
                yield f"{name}={value} has no effect, as {scenario.stack} has unbounded queues."


def _describe_credit_options(scenario: Scenario, flows: Flows) -> Iterator[str]:
    if not scenario.credits:
        for name in ("vcs", "vc_buffer", "credit_delay", "vc_allocation"):
            if (value := getattr(scenario, name)) != Scenario.model_fields[name].default:
                yield f"{name}={value} has no effect without credits."
        return
    if scenario.queue:
        yield f"queue={scenario.queue} does not size switches under credits: vc_buffer does."
    if scenario.fairness == "class" or flows.table["weight"].n_unique() > 1:
        yield "Under credits, switches serve inputs round-robin and ignore weights and tenants."


def _describe_fluid_parameters(
    scenario: Scenario, transports: Mapping[str, Transport]
) -> Iterator[str]:
    if scenario.engine == "fluid":
        for spec, transport in transports.items():
            model = transport.get_fluid_model()
            used_names = model.option_names if model else ()
            for name in sorted(transport.model_fields_set.difference(used_names)):
                yield f"{name} of {spec} has no effect in the fluid engine."


def _describe_pull_priorities(
    table: pl.DataFrame, transports: Mapping[str, Transport]
) -> Iterator[str]:
    for spec in table.drop_nulls("pull_priority")["stack"].unique(maintain_order=True):
        if not transports[spec].uses_pull_priority:
            yield f"prio and pull_priority order NDP's pulls, and have no effect under {spec}."


def _describe_datagrams(
    scenario: Scenario, table: pl.DataFrame, transports: Mapping[str, Transport]
) -> Iterator[str]:
    clients = table.filter("is_client", pl.col("bytes") <= scenario.payload_bytes)
    for spec in clients["stack"].unique(maintain_order=True):
        model = transports[spec].get_fluid_model()
        if model is None or model.is_responsive:
            yield (
                "Single-packet operations are datagrams: they use the routing of "
                f"{spec}, and outstanding is their only congestion control."
            )
