"""The entry points `rascnet.run`, `compare`, `curve`, `pool` and `graph`."""

import contextlib
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rascnet.io.locking import lock_output_directory
from rascnet.memory import free_previous_runs
from rascnet.results.result import Result, check_run_directory
from rascnet.results.run import run_scenario
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.inputs import (
    build_scenario_topology,
    convert_to_specs,
    deduplicate_logged_notes,
    hide_temporary_paths,
    load_scenario,
    make_temporary_directory,
)
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.signals import interrupt_on_sigterm

if TYPE_CHECKING:
    import networkx as nx

    from rascnet.pooling.results import PoolingResult
    from rascnet.study.comparison import Comparison


def run(
    scenario: Path | str | None = None,
    *,
    out: Path | str | None = None,
    force: bool = False,
    plot: bool = True,
    **options: Any,
) -> Result:
    """Run one simulation, with the long options of `rascnet run` as keywords.

    `topology` may be a networkx graph, and `workload` a table of flows or a list of workloads.
    Files are written only if `out` specifies a directory. Invalid input raises `InputError`.
    """
    plot = not options.pop("no_plot", False) and plot
    free_previous_runs()
    with contextlib.ExitStack() as exit_stack:
        exit_stack.enter_context(hide_temporary_paths())
        exit_stack.enter_context(deduplicate_logged_notes())
        config = load_scenario(scenario, options)
        with config.snapshot_inputs() as inputs:
            resolved = resolve_scenario(config)
        _log_notes(resolved.notes)
        if out:
            exit_stack.enter_context(interrupt_on_sigterm())
            exit_stack.enter_context(lock_output_directory(out))
            if not force:
                check_run_directory(Path(out), config, resolved.flows)
        result = replace(run_scenario(resolved), inputs=inputs)
        if out:
            result.save(out, force=force, plot=plot and result.summary["cause"] != INTERRUPTED)
    if result.summary["cause"] == INTERRUPTED:
        raise KeyboardInterrupt
    return result


def compare(
    study: Path | str | None = None, *, force: bool = False, plot: bool = True, **options: Any
) -> "Comparison":
    """Run a study, with the long options of `rascnet compare` as keywords.

    `topology` and `stack` may be lists of alternatives, `vary` a dict of lists, `seeds` a count
    or a list, and `cluster` a Dask cluster or client. Without `out`, the study uses a
    temporary directory and draws no figures. A failed run has an `error` in `.results`.
    """
    return _execute_study(study, options, force, plot, is_curve=False)


def curve(
    study: Path | str | None = None, *, force: bool = False, plot: bool = True, **options: Any
) -> "Comparison":
    """Run load curves, with the long options of `rascnet curve` as keywords, as in `compare`.

    The result's `found` has each curve's `saturation_load`, `zero_load_latency_ns` and `points`.
    """
    return _execute_study(study, options, force, plot, is_curve=True)


def _execute_study(
    study: Path | str | None, options: dict[str, Any], force: bool, plot: bool, is_curve: bool
) -> "Comparison":
    from rascnet.study.definition import load_study
    from rascnet.study.executors import create_executor
    from rascnet.study.output import open_study

    definition, run_options = load_study(
        Path(study) if study else None, convert_to_specs(options), is_curve
    )
    executor = create_executor(run_options.get("jobs"), run_options.get("cluster"))
    out = run_options.get("out")
    directory = Path(out or make_temporary_directory())
    will_draw = bool(plot and out and not run_options.get("no_plot"))
    with interrupt_on_sigterm(), open_study(definition, directory, force) as output:
        comparison = output.run(executor, will_draw=will_draw)
        if will_draw:
            output.save_figures(comparison)
    return comparison


def pool(
    file: Path | str | None = None, *, force: bool = False, plot: bool = True, **options: Any
) -> "PoolingResult | Comparison":
    """Size a resource with and without pooling, with the long options of `rascnet pool`.

    `resources` and `requests` may be tables. A list for `pool_size`, `policy`, `topology` or
    `stack`, or any study option, runs a study and returns a `Comparison`, as `compare` does.
    """
    from rascnet.pooling.api import size_resource
    from rascnet.study.pooling_options import convert_to_study_options

    options = convert_to_specs(options)
    if (study_options := convert_to_study_options(file, options)) is not None:
        return compare(file, force=force, plot=plot, **study_options)
    return size_resource(file, options, force=force, plot=plot)


def graph(topology: str, **options: Any) -> "nx.MultiGraph[Any]":
    """Return the fabric `topology` as a networkx graph. `options` may set `link` and `latency`."""
    scenario = load_scenario(None, options | {"topology": topology})
    fabric = build_scenario_topology(scenario)
    _log_notes(fabric.notes)
    return fabric.to_graph()


def _log_notes(notes: Iterable[str]) -> None:
    for note in notes:
        logging.getLogger("rascnet").warning(note)
