"""Run a resolved scenario, and return its `Result`."""

from dataclasses import replace

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.metrics.names import MetricName, include_client_classes, parse_metrics
from rascnet.results.distributions import MAX_NAMES_LISTED
from rascnet.results.result import Result
from rascnet.results.slowest import select_slowest
from rascnet.results.tables import build_result
from rascnet.results.warnings.checks import list_warnings
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.scenario.runner import ProgressCallback, simulate_scenario
from rascnet.scenario.trace import is_slowest_requested, replace_traced_flow
from rascnet.scenario.window import check_window_after_run


def run_scenario(resolved: ResolvedScenario, progress: ProgressCallback | None = None) -> Result:
    """Simulate `resolved`, and return its tables and summary.

    If the run ends early, as after Ctrl-C, the summary's `partial` is True and `cause` is set.
    """
    scenario = resolved.scenario
    is_traceable = scenario.trace and scenario.engine == "packet"
    if is_traceable and is_slowest_requested(scenario.trace or "", resolved.flows):
        return _trace_slowest_flow(resolved, progress)
    return _run_once(resolved, progress)


def _trace_slowest_flow(resolved: ResolvedScenario, progress: ProgressCallback | None) -> Result:
    """Run `resolved` to find its slowest flow or client, and again to trace it."""

    def run_with_trace(trace: str | None) -> Result:
        scenario = resolved.scenario.model_copy(update={"trace": trace})
        result = _run_once(replace(resolved, scenario=scenario), progress)
        return replace(result, scenario=resolved.scenario)

    first = run_with_trace(None)
    flow_ids = select_slowest(first, 1)["id"].to_list()
    if first.summary["cause"] == INTERRUPTED or not flow_ids or "," in flow_ids[0]:
        first.summary["notes"].append("Nothing was traced: no slowest flow could be selected.")
        return first
    result = run_with_trace(replace_traced_flow(resolved.scenario.trace or "", flow_ids[0]))
    result.summary["notes"].append(f"The trace is of flow {flow_ids[0]}, which is the slowest.")
    return result


def _run_once(resolved: ResolvedScenario, progress: ProgressCallback | None) -> Result:
    metrics = _parse_requested_metrics(resolved)
    raw = simulate_scenario(resolved, progress)
    result = build_result(resolved, raw)
    summary = result.summary
    access_count = sum(
        class_summary["operations"] + class_summary["local_accesses"]
        for class_summary in summary["classes"].values()
        if "clients" in class_summary
    )
    check_window_after_run(resolved, raw, summary["flows"] + access_count)
    summary["engine"], summary["ports"] = resolved.scenario.engine, raw.ports
    summary["threads"], summary["partitions"], summary["single_partition_reason"] = raw.layout
    if raw.samples:
        result.samples.update(raw.samples.tables)
        interval_ns = raw.samples.interval_ps / 1000
        summary["samples"] = {"interval_ns": interval_ns, "tables": list(raw.samples.tables)}
        summary["samples"]["has_queue_lengths"] = raw.samples.queue_lengths is not None
        result = replace(result, queue_lengths=raw.samples.queue_lengths)
    if raw.trace:
        result.samples.update(raw.trace.tables)
        summary["trace"] = {"whole": raw.trace.is_complete}
        if not raw.trace.is_complete:
            summary["notes"].append("The trace was cut short at its row limit. Increase rows=.")
    if metrics:
        _add_statistics(result, metrics)
    summary["warnings"] = list_warnings(resolved, raw, result)
    return result


def _parse_requested_metrics(resolved: ResolvedScenario) -> list[MetricName]:
    """Return the metrics of the option `statistic`, after checking that their classes exist."""
    metrics, class_names = parse_metrics(resolved.scenario.statistic), resolved.flows.table["class"]
    for name in (metric.class_name for metric in metrics):
        if name is not None and name not in class_names:
            known_names = class_names.unique(maintain_order=True).head(MAX_NAMES_LISTED)
            raise create_unknown_name_error("class", name, known_names).with_context("statistic")
    return metrics


def _add_statistics(result: Result, metrics: list[MetricName]) -> None:
    """Add `metrics` to the summary. One that the run lacks gets a note, so no result is lost."""
    summary = result.summary
    summary["statistics"] = []
    for metric in include_client_classes(metrics, summary):
        try:
            summary["statistics"] += result.list_statistics([metric])
        except InputError as error:
            summary["notes"].append(f"--statistic {metric.column} is omitted: {error}.")
