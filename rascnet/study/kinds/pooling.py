"""The experiment kind that sizes a resource with and without pooling, as `rascnet pool` does."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from rascnet.pooling.options import Pooling
from rascnet.pooling.results import MODES, run_pooling
from rascnet.study.experiment import EXPERIMENTS, INPUTS_DIGEST, Metric, ResultRows
from rascnet.study.kinds.placement import PlacementExperiment, add_line_labels, digest_requests
from rascnet.study.worker import PROGRESS

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure

_STABLE_NOTE = "stable: the saving between the capacities above which no probe failed."


@EXPERIMENTS.add("pooling")
class PoolingExperiment(Pooling, PlacementExperiment):
    """The minimum capacity of a resource, with and without pooling."""

    metrics: ClassVar = (
        Metric("unpooled_capacity", "unpooled", has_interval=False),
        Metric("pooled_capacity", "pooled", has_ratio=True, has_interval=False),
        Metric("saving", "saving", unit="%"),
        Metric("stable_saving", "stable", unit="%", has_interval=False, note=_STABLE_NOTE),
        Metric("remote_share", "remote", unit="%", has_interval=False),
        Metric("slowdown_mean", "slowdown", has_interval=False),
        Metric("slowdown_p99", "slowdown p99", has_interval=False),
        Metric("remote_latency_mean_ns", "remote latency", has_interval=False),
        *(Metric(f"{m}_stranded", f"{m} stranded", unit="%", has_interval=False) for m in MODES),
        *(Metric(f"{m}_cost", f"{m} cost", has_interval=False) for m in MODES),
        *(Metric(f"{m}_power_w", f"{m} power", unit=" W", has_interval=False) for m in MODES),
    )

    def execute(self, directory: Path) -> dict[str, Any]:
        result = run_pooling(self, PROGRESS.get())
        result.save(directory, plot=False)
        summary = {key: value for key, value in result.summary.items() if key != "format"}
        return summary | {INPUTS_DIGEST: digest_requests(result.pooled.report.problem)}

    @classmethod
    def select_metrics(cls, rows: ResultRows) -> Sequence[Metric]:
        return cls.metrics

    @classmethod
    def draw_figures(
        cls, directory: Path, results: pl.DataFrame, varied_keys: Sequence[str]
    ) -> Iterable[tuple[str, str, "PanelFigure"]]:
        from rascnet.figures.placement import draw_mean_lines
        from rascnet.figures.pooling import draw_saving_against_slowdown

        keys = sorted(varied_keys, key=lambda key: key != "pool_size")
        x_key, table = add_line_labels(results, keys)
        resource = " or ".join(table["resource"].drop_nulls().unique(maintain_order=True))
        if "slowdown_mean" in table and table["slowdown_mean"].count():
            figure = draw_saving_against_slowdown(table, x_key, resource)
            yield "saving-slowdown", "Saving against slowdown", figure
        table = table.with_columns(pl.col(x_key).cast(pl.String), pl.col("saving") * 100)
        y_label = f"Saving of {resource} (%)"
        yield "saving", "Saving", draw_mean_lines(table, "line", x_key, "saving", x_key, y_label)
