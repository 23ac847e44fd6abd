"""The interface between a study and one run. The rest of `study` depends only on this interface.

A new kind of experiment is one module in `kinds/`, which adds `Experiment` to a model of options:

    @EXPERIMENTS.add("placement")
    class PlacementExperiment(Placement, Experiment):
        alternative_keys = ("topology", "policy")
        metrics = (Metric("skew", "skew"), Metric("makespan", "makespan", has_ratio=True))

        def execute(self, directory: Path) -> dict[str, Any]: ...

Its fields become options of `compare`, keys of study files, and keys of `--vary` and `--find`.
A study uses the first kind that has all of its options, starting with `simulation`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import polars as pl

from rascnet.metrics.names import MetricName, is_undersampled
from rascnet.scenario.options import Options
from rascnet.scenario.stacks import parse_stack
from rascnet.specs import Registry, Scheme, Spec

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure

INPUTS_DIGEST = "inputs_digest"
"""The summary key for a digest of the inputs that alternatives should share, such as flows."""
ResultRows = Sequence[Mapping[str, Any]]
"""Rows of results.csv, each by column name."""


class Metric(NamedTuple):
    """A column of the comparison table. It is omitted if no run has a value for it."""

    column: str
    """The column of results.csv. A name that ends in `_ns` is formatted as a time."""
    heading: str
    has_ratio: bool = False
    """Whether the table shows the ratio to the baseline."""
    lower_bound_column: str | None = None
    """The column that provides a lower bound where `column` is null."""
    total_column: str | None = None
    """If set, the metric is a count: its sum over seeds is shown over the sum of this column."""
    unit: str = ""
    """The suffix of each cell. With "%", the column is a fraction and is shown as a percentage."""
    is_undersampled: Callable[[Mapping[str, Any]], bool] | None = None
    """Returns True for a row of results.csv with too few samples beyond this percentile."""
    has_interval: bool = True
    """Whether the printed table shows the confidence interval. JSON always includes it."""
    note: str = ""
    """An explanation of the heading, printed below the table."""

    @classmethod
    def from_time_statistic(
        cls, stem: str, statistic: str, heading: str, count_column: str, **fields: Any
    ) -> "Metric":
        """Return the metric for `statistic` of `STEM_ns`, whose sample count is `count_column`."""
        return cls(
            f"{stem}_{statistic}_ns",
            heading,
            lower_bound_column=f"{stem}_at_least_{statistic}_ns",
            is_undersampled=lambda row: is_undersampled(statistic, row.get(count_column, 0)),
            **fields,
        )

    @classmethod
    def from_class_latency(cls, class_name: str, statistic: str, **fields: Any) -> "Metric":
        prefix, heading = f"classes.{class_name}.", f"{class_name} {statistic}"
        return cls.from_time_statistic(
            f"{prefix}latency", statistic, heading, f"{prefix}operations", **fields
        )

    @classmethod
    def from_name(cls, name: MetricName) -> "Metric":
        def is_row_undersampled(row: Mapping[str, Any]) -> bool:
            sample_count = row.get(name.sample_count_column)
            return sample_count is not None and is_undersampled(name.statistic, sample_count)

        return cls(
            name.column,
            name.title,
            has_ratio=True,
            lower_bound_column=name.lower_bound_column,
            unit=name.unit,
            is_undersampled=is_row_undersampled,
        )


class SpecLocation(NamedTuple):
    """A spec within a field of an experiment, whose keys `--vary NAME.KEY` can set."""

    names: tuple[str, ...]
    """The values of NAME that select this spec."""
    field: str
    keys: Collection[str]
    argument: str | None = None
    """The key that `NAME:ARG` sets."""
    item_index: int | None = None
    """The spec's index in the field, if the field is a tuple."""
    key_suffixes: tuple[str, ...] = ()
    """Any key with one of these suffixes is also a parameter."""

    @classmethod
    def from_spec(
        cls, field: str, text: str, registry: Registry[Any], item_index: int | None = None
    ) -> "SpecLocation":
        """Return the location of the spec `text`, named by `field` and by its `name=` or kind."""
        original = Spec.parse(text)
        spec = registry.resolve_spec(original)
        scheme = registry.find(spec.name)
        names = [spec.options["name"]] if "name" in spec.options else [original.name, scheme.kind]
        return cls((field, *names), field, scheme.model_fields, scheme.argument, item_index)

    @classmethod
    def from_stack(cls, text: str, mtu_bytes: int) -> "SpecLocation":
        stack = parse_stack(text, mtu_bytes)
        keys = {*type(stack.routing).model_fields, *type(stack.transport).model_fields}
        return cls(("stack",), "stack", keys)

    def has_key(self, key: str) -> bool:
        """Return True if `key`, written as KEY or NAME.KEY, is a parameter of this spec."""
        name, _, parameter = key.rpartition(".")
        is_parameter = parameter in self.keys or parameter.endswith(self.key_suffixes)
        return is_parameter and name.lower() in ("", *map(str.lower, self.names))


class Experiment(Scheme, Options):
    """One run's unparsed options, including `seed`. It is pickled and sent to a worker."""

    alternative_keys: ClassVar[tuple[str, ...]] = ()
    """The options that a study may repeat. They are the first columns of results.csv."""
    metrics: ClassVar[tuple[Metric, ...]] = ()
    """The columns of the comparison table, each a mean over seeds."""
    cost_metrics: ClassVar[tuple[Metric, ...]] = ()
    """Properties of the first of `alternative_keys`, shown in a separate table."""
    shared_inputs_name: ClassVar[str] = "inputs"
    """The name, in notes, of the inputs that `INPUTS_DIGEST` covers."""
    figure_files: ClassVar[tuple[str, ...]] = ()
    """The figures that every study writes. A conflict with one is rejected before any run."""

    def list_specs(self) -> list[SpecLocation]:
        return []

    def check_specs(self) -> None:
        """Raise `InputError` for invalid options that are cheap to detect before any run."""

    def execute(self, directory: Path) -> dict[str, Any]:
        """Run the experiment on a worker, write its files to `directory` and return its summary.

        The summary must be JSON-serialisable, and contain no paths except stored names. Flattened,
        it is the run's row of results.csv. If `partial` (with a `cause`) or `failed` is true, the
        study exits with status 3.
        """
        raise NotImplementedError

    @classmethod
    def compute_statistics(
        cls, directory: Path, metrics: Sequence[MetricName]
    ) -> list[dict[str, Any]]:
        """Return the summary's `statistics` for those `metrics` that the run's tables contain."""
        return []

    @classmethod
    def select_metrics(cls, rows: ResultRows) -> Sequence[Metric]:
        """Return the metrics to show for a study whose results are `rows`."""
        return cls.metrics

    @classmethod
    def list_remarks(cls, rows: ResultRows) -> list[str]:
        """Return the conditions that a mean would hide in `rows`, which differ only in seed."""
        return []

    @classmethod
    def draw_figures(
        cls, directory: Path, results: pl.DataFrame, varied_keys: Sequence[str]
    ) -> Iterable[tuple[str, str, "PanelFigure"]]:
        """Return (file stem, title, figure) tuples for `results`, the rows of results.csv.

        Simulations do not implement this: their figures are those of `figures.kinds`.
        """
        return ()


EXPERIMENTS: Registry[Experiment] = Registry("experiment", "rascnet.study.kinds")


def list_experiment_kinds() -> list[type[Experiment]]:
    return sorted(EXPERIMENTS.schemes.values(), key=lambda each: each.kind != "simulation")
