"""Select the figures that apply to a study of simulations, for its report."""

from collections.abc import Iterator
from typing import NamedTuple

from rascnet.figures import classes, sweeps
from rascnet.figures.fabric import MAX_CABLES_DRAWN
from rascnet.figures.options import FigureOptions
from rascnet.figures.runs import ALTERNATIVE_KEYS, Runs

_MAX_PANELS = 6
_MAX_FABRICS = 4


class SelectedFigure(NamedTuple):
    name: str
    """A file name stem that is unique within the study."""
    title: str
    runs: Runs
    options: FigureOptions


def select_figures(
    all_runs: Runs, lead: FigureOptions, metric_title: str
) -> Iterator[SelectedFigure]:
    """Yield the figures of `all_runs`. `lead` is a `percentile` of the metric `metric_title`."""
    key = sweeps.choose_x_key(all_runs, lead.x)
    for kind, title, runs in _select_kinds(all_runs, key, metric_title):
        if len(runs.table) < len(all_runs.table):
            title += f" ({len(runs.table):,} of the {len(all_runs.table):,} runs)"
        options = lead if kind == lead.kind else FigureOptions.from_values({"kind": kind})
        x_key = key if kind in ("percentile", "latency", "pause") else None
        yield SelectedFigure(kind, title, runs, options.model_copy(update={"x": x_key}))
    alternative_keys = [key for key in all_runs.keys if key in ALTERNATIVE_KEYS]
    other_keys = [key for key in all_runs.keys if key not in ALTERNATIVE_KEYS]
    alternatives = all_runs.subsample_groups(alternative_keys, _MAX_FABRICS)
    for number, runs in enumerate(alternatives.split_by_keys(ALTERNATIVE_KEYS).values(), 1):
        label, last_runs = runs.split_by_keys([*ALTERNATIVE_KEYS, *other_keys]).popitem()
        if 0 < len(last_runs.load_first_run().links) <= 2 * MAX_CABLES_DRAWN:
            title = f"Link utilisation in the first seed of {label}"
            options = FigureOptions.from_values({"kind": "links"})
            yield SelectedFigure(f"links-{number}", title, last_runs, options)


def _select_kinds(all_runs: Runs, key: str, metric_title: str) -> Iterator[tuple[str, str, Runs]]:
    """Yield the kind, the title and the subset of `all_runs` of each applicable figure."""
    sweep_runs = all_runs.subsample_panels(_MAX_PANELS, key)
    panel_runs = all_runs.subsample_panels(_MAX_PANELS)
    if all_runs.keys:
        yield "percentile", f"{metric_title} against {key}, as the mean over seeds", sweep_runs
    if key in all_runs.varied_keys and all_runs.has_values("offered_load"):
        yield "latency", "Latency against offered load", sweep_runs
    if all_runs.has_only_clients:
        yield "fct", "Latency by class, with seeds pooled", _subsample_for_class_panels(all_runs)
        yield "tail", "The tail of latency by class", _subsample_for_class_panels(all_runs)
    else:
        yield "fct", "Flow completion times, with seeds pooled", panel_runs
        yield "tail", "The tail of flow completion times", panel_runs
        if all_runs.client_classes:
            by_class = _subsample_for_class_panels(all_runs)
            yield "classes", "Latency by class, with seeds pooled", by_class
    if panel_runs.load_first_run().flows["bytes"].n_unique() > 1 and not all_runs.has_only_clients:
        yield "slowdown", "Slowdown by flow size", panel_runs
    if all_runs.keys and all_runs.table["paused_ns"].sum():
        yield "pause", "PFC pause time, summed over links", sweep_runs
    if _has_samples_in_all_runs("queues", panel_runs):
        yield "queue", "The deepest queue over time, in the first seed", panel_runs
        yield "queue-cdf", "Queue length over all links, with seeds pooled", panel_runs
    rate_runs = all_runs.subsample_groups(all_runs.keys, _MAX_PANELS)
    if _has_samples_in_all_runs("rates", rate_runs):
        yield "rate", "The rates of the largest flows, in the first seed", rate_runs


def _subsample_for_class_panels(runs: Runs) -> Runs:
    class_count = max(classes.count_classes(runs.load_first_run()), 1)
    return runs.subsample_panels(max(_MAX_PANELS // class_count, 1))


def _has_samples_in_all_runs(table_name: str, runs: Runs) -> bool:
    return all(
        table_name in part.load_first_run().samples
        for part in runs.split_by_keys(runs.keys).values()
    )
