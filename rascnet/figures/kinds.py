"""The figure kinds by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.figures import classes, fct, sizes, sweeps, timelines, trace
from rascnet.figures.fabric import Shading, draw_fabric
from rascnet.figures.figure import PanelFigure
from rascnet.figures.metrics import (
    collect_values,
    names_quantity,
    parse_figure_metrics,
    parse_quantity,
)
from rascnet.figures.options import FigureOptions
from rascnet.figures.runs import Runs, RunTables
from rascnet.metrics.names import MetricName

_MAX_CLASSES_LISTED = 40
_DEFAULT_STATISTIC = "p99"


class Choices(NamedTuple):
    """The options that select a figure's data. A field that is None has its default value."""

    x: str | None = None
    statistic: str | None = None
    class_name: str | None = None
    quantity: str | None = None


@dataclass(frozen=True)
class FigureKind:
    """A callable that rejects `choices` outside `supported_choices`, then calls `draw`."""

    name: str
    draw: Callable[[Runs, Choices], PanelFigure]
    supported_choices: tuple[str, ...] = ()

    def check_choices(self, choices: Choices) -> None:
        for field, value in choices._asdict().items():
            if value is not None and field not in self.supported_choices:
                names = [name for name, kind in KINDS.items() if field in kind.supported_choices]
                raise InputError(
                    f"--{field.removesuffix('_name')} {value} has no effect on the figure "
                    f"{self.name}. Remove it, or draw one of: {', '.join(names)}"
                )

    def __call__(self, runs: Runs, choices: Choices) -> PanelFigure:
        self.check_choices(choices)
        _check_class_name(runs, choices.class_name)
        return self.draw(runs, choices)


def _check_class_name(runs: Runs, class_name: str | None) -> None:
    class_names = runs.find_classes("operations")
    if class_name is not None and class_name not in class_names:
        raise create_unknown_name_error("class", class_name, class_names[:_MAX_CLASSES_LISTED])


def _draw_distribution(runs: Runs, choices: Choices, tail: bool) -> PanelFigure:
    if choices.quantity:
        metric = parse_quantity(choices.quantity, choices.class_name)
        return fct.draw_distribution(runs, metric, tail)
    if choices.class_name or runs.has_only_clients:
        return classes.draw_pooled_latency(runs, choices.class_name, tail)
    return fct.draw_distribution(runs, MetricName("max"), tail)


def _draw_queue_distribution(runs: Runs, choices: Choices) -> PanelFigure:
    metric = parse_quantity(choices.quantity or "queue", None)
    if metric.quantity != "queue":
        reason = f"{choices.quantity} is not a queue. Use queue@busiest or queue@SRC-DST"
        raise InputError(reason, option="quantity")
    return fct.draw_distribution(runs, metric, tail=False)


def _draw_classes(runs: Runs, choices: Choices) -> PanelFigure:
    return classes.draw_pooled_latency(runs, choices.class_name, tail=False)


def _draw_latency(runs: Runs, choices: Choices) -> PanelFigure:
    return sweeps.draw_latency_against_load(runs, sweeps.choose_x_key(runs, choices.x))


def _draw_percentile(runs: Runs, choices: Choices) -> PanelFigure:
    key = sweeps.choose_x_key(runs, choices.x)
    metric = collect_values(runs, choices.statistic or _DEFAULT_STATISTIC, choices.class_name)
    return sweeps.draw_metric_sweep(runs, key, metric)


def _draw_pause_time(runs: Runs, choices: Choices) -> PanelFigure:
    return _draw_percentile(runs, choices._replace(statistic="paused_ns"))


def _draw_slowdown(runs: Runs, choices: Choices) -> PanelFigure:
    statistic = choices.statistic or _DEFAULT_STATISTIC
    metrics = parse_figure_metrics(statistic, choices.class_name)
    if not names_quantity(statistic):
        metrics = [metric._replace(quantity="slowdown") for metric in metrics]
    class_name = metrics[0].class_name
    _check_class_name(runs, class_name)
    if class_name in runs.client_classes or (class_name is None and runs.has_only_clients):
        raise InputError(
            f"slowdown needs flows, but the class {class_name or runs.client_classes[0]} consists "
            "of clients. Draw their latency with the figure classes"
        )
    return sizes.draw_statistic_by_size(runs, metrics)


def _load_single_run(runs: Runs, kind: str) -> RunTables:
    if runs.keys:
        raise InputError(
            f"the figure {kind} shows one run, but the runs differ in {' and '.join(runs.keys)}. "
            "Choose one with --where KEY=VALUE"
        )
    return runs.load_first_run()


def _draw_link_utilisation(runs: Runs, _: Choices) -> PanelFigure:
    run = _load_single_run(runs, "links")
    utilisation = run.links["utilisation"].to_numpy()
    if len(utilisation) != 2 * run.topology.cable_count:
        raise InputError(
            f"{runs.table['run'][0]}: links.csv has {len(utilisation):,} rows, but the "
            f"topology has {2 * run.topology.cable_count:,} links. Run the scenario again"
        )
    limits = (0, 1) if utilisation.max(initial=0) > 0.2 else None
    return draw_fabric(run.topology, Shading(utilisation, "Link utilisation", limits))


def _draw_trace(runs: Runs, _: Choices) -> PanelFigure:
    return trace.draw_flow_timeline(_load_single_run(runs, "trace").samples)


KINDS = {
    kind.name: kind
    for kind in (
        FigureKind("fct", partial(_draw_distribution, tail=False), ("class_name", "quantity")),
        FigureKind("tail", partial(_draw_distribution, tail=True), ("class_name", "quantity")),
        FigureKind("classes", _draw_classes, ("class_name",)),
        FigureKind("percentile", _draw_percentile, ("x", "statistic", "class_name")),
        FigureKind("latency", _draw_latency, ("x",)),
        FigureKind("slowdown", _draw_slowdown, ("statistic", "class_name")),
        FigureKind("links", _draw_link_utilisation),
        FigureKind("queue", lambda runs, _: timelines.draw_queue_depth(runs)),
        FigureKind("queue-cdf", _draw_queue_distribution, ("quantity",)),
        FigureKind("pause", _draw_pause_time, ("x",)),
        FigureKind("rate", lambda runs, _: timelines.draw_flow_rates(runs)),
        FigureKind("trace", _draw_trace),
    )
}


def resolve_kind(options: FigureOptions) -> tuple[FigureKind, Choices]:
    """Return the kind and the choices in `options`, after checking that they are compatible."""
    if options.kind not in KINDS:
        raise create_unknown_name_error("figure", options.kind or "", KINDS)
    choices = Choices(*(getattr(options, name) for name in Choices._fields))
    KINDS[options.kind].check_choices(choices)
    return KINDS[options.kind], choices


def draw_figure(runs: Runs, options: FigureOptions) -> PanelFigure:
    """Return the figure of `runs` that `options` select. Its appearance is the default."""
    kind, choices = resolve_kind(options)
    return kind(runs.add_labels(options.label).filter_by_all(options.where), choices)
