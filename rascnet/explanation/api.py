"""The entry point `rascnet.explain`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.explanation.entries import (
    describe_delays,
    describe_flow,
    describe_link,
    describe_link_traffic,
)
from rascnet.explanation.findings import Selection
from rascnet.explanation.report import Explanation
from rascnet.explanation.rerun import RUN_AGAIN, RerunError, observe_rerun
from rascnet.io.output_directory import SUMMARY_FILE
from rascnet.memory import free_previous_runs, require_memory
from rascnet.results.result import Result
from rascnet.results.slowest import select_slowest
from rascnet.scenario.builder import ResolvedScenario, resolve_scenario
from rascnet.scenario.config import StringList
from rascnet.scenario.options import make_untrusted_plugin_error
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.scenario.runner import ProgressCallback
from rascnet.specs import AnyCase, Parameters, option

_MAX_ITEMS = 100
_BYTES_PER_LINK_AND_FLOW = {"packet": 8, "fluid": 32}


class ExplainOptions(Parameters):
    links: int = option(5, "Number of links to explain", ge=0, le=_MAX_ITEMS)
    flows: int = option(5, "Number of flows, and of clients, to explain", ge=0, le=_MAX_ITEMS)
    rank: Annotated[Literal["fct", "slowdown"], AnyCase] = option(
        "fct", "The measure by which flows are slowest"
    )
    class_name: str | None = option(None, "Explain only flows or clients of this class")
    rerun: bool | None = option(None, "Run the scenario again to find causes. On by default")
    plugin: StringList = option((), "Plug-in file that the run used. It is executed. May repeat")


def explain(run: Result | Path | str, **options: Any) -> Explanation:
    """Explain `run`, a result or its output directory, with the options of `rascnet explain`.

    `class_name` is the option `--class`. Unless `rerun` is False, the scenario is simulated again.
    """
    return explain_run(run, ExplainOptions.check(options))


def explain_run(
    run: Result | Path | str, options: ExplainOptions, progress: ProgressCallback | None = None
) -> Explanation:
    saved = run if isinstance(run, Result) else _load_run(Path(run))
    links = _select_links(saved.links, options.links)
    flows = select_slowest(saved, options.flows, options.rank, options.class_name)
    try:
        _check_repeatable(saved, options)
        resolved = _resolve_saved_scenario(saved, options.plugin)
        selection = _build_selection(saved, resolved, links, flows)
        rerun = observe_rerun(saved, resolved, selection, progress)
    except RerunError as error:
        link_entries = [describe_link(saved, link) for link in links]
        flow_entries = [describe_flow(flow) for flow in flows.to_dicts()]
        note = f"Only the saved tables are shown, because {error}."
        return Explanation.from_entries(saved, link_entries, flow_entries, note)
    link_entries = [
        describe_link(saved, link) | describe_link_traffic(resolved, link_bytes)
        for link, link_bytes in zip(links, rerun.get_link_bytes(), strict=True)
    ]
    flow_entries = [
        describe_flow(flow) | describe_delays(saved, resolved, flow, rerun.explain_delays(flow))
        for flow in selection.flows.to_dicts()
    ]
    return Explanation.from_entries(saved, link_entries, flow_entries)


def _load_run(directory: Path) -> Result:
    first_run = min(directory.glob(f"runs/*/{SUMMARY_FILE}"), default=None)
    if first_run and not (directory / SUMMARY_FILE).exists():
        reason = f"is a study. Choose one of its runs from results.csv, such as {first_run.parent}"
        raise InputError(reason, path=directory)
    return Result.load(directory)


def _select_links(links: pl.DataFrame, count: int) -> NDArray[np.int64]:
    """Return the indices of the `count` most utilised `links` that carried traffic."""
    keys = ["utilisation", "drops", "peak_queue_packets"]
    used = links.with_row_index().filter(pl.col("utilisation") > 0)
    rows = used.sort(keys, descending=True, maintain_order=True).head(count)
    return rows["index"].cast(pl.Int64).to_numpy()


def _check_repeatable(saved: Result, options: ExplainOptions) -> None:
    """Raise RerunError if the scenario of `saved` must not, or cannot, be run again."""
    cause = saved.summary.get("cause") or ""
    if options.rerun is False:
        raise RerunError("of --no-rerun")
    if "simpy_calls" in saved.summary:
        raise RerunError("a SimPy program made the calls, so the scenario does not repeat them")
    if cause.startswith((INTERRUPTED, "out of memory")):
        raise RerunError(f"the run did not end by itself ({cause}). Run it again with --until")
    lacks_start_times = saved.clients is not None and "slowest_start_ns" not in saved.clients
    if lacks_start_times or "utilisation_interval_ns" not in saved.summary:
        raise RerunError(f"an earlier version saved them. {RUN_AGAIN}")


def _resolve_saved_scenario(saved: Result, plugins: Sequence[str]) -> ResolvedScenario:
    """Return the scenario of `saved`, on one thread. Only the caller's `plugins` are executed."""
    if saved.scenario.plugin and not plugins:
        paths = list(saved.scenario.plugin)
        flags = [argument for path in paths for argument in ("--plugin", path)]
        raise make_untrusted_plugin_error(None, flags, f"plugin={paths}")
    free_previous_runs()
    update = {"plugin": tuple(plugins), "threads": "1", "trace": None, "sample": None}
    return resolve_scenario(saved.scenario.model_copy(update=update))


def _build_selection(
    saved: Result, resolved: ResolvedScenario, links: NDArray[np.int64], flows: pl.DataFrame
) -> Selection:
    rows = resolved.flows.table.select(pl.col("id").cast(pl.String)).with_row_index("row")
    located = flows.join(rows, "id", maintain_order="left")
    if len(located) != len(flows) or len(saved.links) != len(resolved.topology.rate_bps):
        raise RerunError(f"the scenario now has other flows or links. {RUN_AGAIN}")
    require_memory(
        _BYTES_PER_LINK_AND_FLOW[saved.scenario.engine] * len(links) * len(rows),
        f"--links {len(links)}",
        InputError,
    )
    interval_ns = saved.summary["utilisation_interval_ns"]
    interval_ps = round(1000 * interval_ns["start"]), round(1000 * interval_ns["end"])
    return Selection(links, located, saved.links["utilisation"].to_numpy(), interval_ps)
