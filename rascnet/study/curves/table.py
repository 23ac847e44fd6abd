"""The table of a study of load curves: one row per curve."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rascnet.io.text_table import TextTable, format_number
from rascnet.study.curves.curve import MAX_LOAD, LoadCurve
from rascnet.study.definition import Study
from rascnet.study.experiment import Metric
from rascnet.study.table import ComparisonTable
from rascnet.units import format_time

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure

_MIN_RUN_LATENCIES = 100
"""In a run of n zero-load latencies, an overload of about 4/n is needed to triple the latency."""
_LOAD_HEADINGS = {
    "saturation_load": "saturation load",
    "max_accepted_load": "max accepted",
    "throughput_limit": "limit",
}


class CurveTable(ComparisonTable):
    """`rows` contains each curve's highest unsaturated load, or else its zero-load runs."""

    def __init__(self, study: Study, curves: Sequence[LoadCurve]) -> None:
        samples = [(curve.find_bracket() or curve.samples)[0] for curve in curves]
        super().__init__(study, [sample.runs for sample in samples])
        self.curves = curves

    def format_metrics(self, metrics: Sequence[Metric] | None = None) -> TextTable:
        keys = self.keys[:-1]
        header = [*keys, "zero-load latency", *_LOAD_HEADINGS.values(), "remarks"]
        rows = [
            [*(curve.point.labels[key] for key in keys), *_format_cells(curve.to_json()), remark]
            for curve, remark in zip(self.curves, map(_format_remark, self.curves), strict=True)
        ]
        column_count = len(header) - (not any(row[-1] for row in rows))
        return TextTable(header[:column_count], [row[:column_count] for row in rows], len(keys))

    def list_notes(self) -> list[str]:
        notes = [
            "Loads are payload, in link rates per sender. At saturation, the mean packet latency "
            f"is {self.curves[0].settings.latency_factor:g} times its zero-load value, or the "
            "backlog grows.",
            "limit: the load that saturates the busiest link.",
        ]
        if len(self.study.seeds) > 1:
            notes.append(f"Each point is the mean of {len(self.study.seeds)} seeds.")
        return notes

    def draw_figures(self) -> Iterable[tuple[str, str, "PanelFigure"]]:
        """Return the figure of the first measured curves, with its file stem and title."""
        from rascnet.figures.load_curves import draw_load_curves
        from rascnet.figures.runs import MAX_CURVES

        curves = [curve for curve in self.curves if curve.zero_load_latency_ns][:MAX_CURVES]
        if not curves:
            return []
        title = "Latency and accepted throughput against offered load"
        if len(curves) < len(self.curves):
            title += f" ({len(curves):,} of the {len(self.curves):,} curves)"
        values = {self._format_label(curve): curve.to_json() for curve in curves}
        return [("curve", title, draw_load_curves(values, curves[0].settings.latency_factor))]

    def _format_label(self, curve: LoadCurve) -> str:
        alternative_keys, labels = self.study.kind.alternative_keys, curve.point.labels
        names = self.study.specs_by_name
        return ", ".join(
            labels[key]
            if key in alternative_keys or labels[key] in names.get(key, ())
            else f"{key}={labels[key]}"
            for key in self.keys[:-1]
        )


def _format_cells(values: dict[str, Any]) -> list[str]:
    latency_ns = values["zero_load_latency_ns"]
    loads = (format_number(values[key], 3) for key in _LOAD_HEADINGS)
    return [format_time(1000 * latency_ns) if latency_ns else "-", *loads]


def _format_remark(curve: LoadCurve) -> str:
    if curve.has_failed_run:
        return "a run failed"
    if not curve.zero_load_latency_ns:
        return "no packet was delivered"
    if not (bracket := curve.find_bracket()):
        return f"not saturated below a load of {MAX_LOAD:,}"
    if any(run.summary["partial"] for run in bracket[1].runs):
        return "a run above this load ended early"
    run_latencies = (bracket[0].get_mean("simulated_ns") or 0) / curve.zero_load_latency_ns
    if run_latencies < _MIN_RUN_LATENCIES:
        return f"runs last only {run_latencies:.0f} zero-load latencies: increase duration="
    return ""
