"""`Explanation`: the result of `rascnet explain`, as data and as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from rascnet import __version__
from rascnet.errors import InputError
from rascnet.io.output_directory import VERSION_KEY
from rascnet.io.text_table import TextTable, format_number, format_warning, replace_unprintable
from rascnet.results.notebook import NotebookResult, Overview
from rascnet.results.result import Result
from rascnet.scenario.options import FORMAT
from rascnet.units import format_time

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions

_MAX_LISTED = 3
"""The number of classes, flows or links in a line of text. JSON has more."""
_MIN_LISTED_FRACTION = 0.005
_LINK_COUNTERS = ("drops", "marks", "trims")
_JOB_KEYS = ("ranks", "iteration_ns", "critical_compute_ns", "critical_communication_ns")
_Entries = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, repr=False)
class Explanation(NotebookResult):
    summary: dict[str, Any]
    """The object that `--json` prints."""

    @classmethod
    def from_entries(
        cls, saved: Result, links: _Entries, flows: _Entries, rerun_note: str | None = None
    ) -> Self:
        """`rerun_note` is the reason why the entries have no causes, if they have none."""
        return cls(
            {
                "format": FORMAT,
                "reproduced": rerun_note is None,
                "links": links,
                "flows": flows,
                "jobs": [
                    {"class": name} | {key: each[key] for key in _JOB_KEYS}
                    for name, each in saved.summary["classes"].items()
                    if "ranks" in each
                ],
                "warnings": saved.summary["warnings"],
                "notes": [rerun_note] if rerun_note else [],
                VERSION_KEY: __version__,
            }
        )

    @property
    def links(self) -> pl.DataFrame:
        """The most utilised links, with their `classes` and `flows` as nested lists."""
        return pl.DataFrame(self.summary["links"], infer_schema_length=None)

    @property
    def flows(self) -> pl.DataFrame:
        """The slowest flows and operations, with their `causes_ns` as a struct."""
        return pl.DataFrame(self.summary["flows"], infer_schema_length=None)

    def get_frames(self) -> dict[str, pl.DataFrame]:
        """Return the tables without their nested lists, and with a column per cause."""
        flows = self.flows.drop("links", strict=False)
        if "causes_ns" in flows:
            flows = flows.with_columns(pl.col("causes_ns").name.suffix_fields("_ns")).unnest(
                "causes_ns"
            )
        return {"flows": flows, "links": self.links.drop("classes", "flows", strict=False)}

    def build_overview(self) -> Overview:
        links = [
            [_format_pair(link), f"{link['utilisation']:.1%}", "".join(_format_classes(link)[:1])]
            for link in self.summary["links"]
        ]
        flows = [
            [_format_name(flow), _format_ns(flow["fct_ns"]), next(_format_causes(flow), "")]
            for flow in self.summary["flows"]
        ]
        tables = [
            TextTable(["link", "utilisation", "largest class"], links, 1),
            TextTable(["slowest", "time", "largest cause"], flows, 1),
        ]
        notes = [*map(format_warning, self.summary["warnings"]), *self.summary["notes"]]
        return Overview("Explanation. print() shows it in full", tables, notes)

    def draw_figure(self, options: "FigureOptions") -> "PanelFigure":
        from rascnet.figures.appearance import draw_named_figure
        from rascnet.figures.delays import draw_delay_shares

        shares = {
            _format_name(flow): {
                _format_cause(cause): time_ns / flow["fct_ns"]
                for cause, time_ns in flow["causes_ns"].items()
            }
            for flow in self.summary["flows"]
            if "causes_ns" in flow and flow["fct_ns"]
        }
        if not shares:
            raise InputError("the explanation has no causes to draw. It needs flows and a rerun")
        return draw_named_figure({"causes": lambda: draw_delay_shares(shares)}, options)

    def __str__(self) -> str:
        summary = self.summary
        operations = [each for each in summary["flows"] if each["kind"] == "operation"]
        flows = [each for each in summary["flows"] if each["kind"] == "flow"]
        sections = [
            [_format_job(job) for job in summary["jobs"] if job["critical_compute_ns"] is not None],
            [*_format_links(summary["links"])],
            [*_format_flows("Slowest flows", flows)],
            [*_format_flows("Slowest operation of the slowest clients", operations)],
            [*map(format_warning, summary["warnings"]), *summary["notes"]],
        ]
        texts = ["\n".join(map(replace_unprintable, lines)) for lines in sections if lines]
        return "\n\n".join(texts) or "The run has no traffic to explain."


def _format_ns(time_ns: float) -> str:
    return format_time(1000 * time_ns)


def _format_name(flow: Mapping[str, Any]) -> str:
    return f"{'client' if flow['kind'] == 'operation' else 'flow'} {flow['id']}"


def _format_cause(cause: str) -> str:
    return cause.replace("_", " ").replace("nic ", "NIC ")


def _format_classes(link: Mapping[str, Any]) -> list[str]:
    return [f"{each['class']} {each['share']:.0%}" for each in link.get("classes", ())]


def _format_pair(entry: Mapping[str, Any]) -> str:
    return f"{entry['src']}>{'*' if entry['dst'] is None else entry['dst']}"


def _format_job(job: Mapping[str, Any]) -> str:
    return (
        f"The critical path of {job['class']} has {_format_ns(job['critical_compute_ns'])} of "
        f"compute and {_format_ns(job['critical_communication_ns'])} of communication."
    )


def _format_links(links: _Entries) -> Iterator[str]:
    if not links:
        return
    columns = {
        "link": [_format_pair(link) for link in links],
        "utilisation": [f"{link['utilisation']:.1%}" for link in links],
    }
    if any(link["peak_queue_packets"] for link in links):
        columns["peak queue"] = [f"{link['peak_queue_packets']:,}p" for link in links]
    for key in _LINK_COUNTERS:
        if any(link.get(key) for link in links):
            columns[key] = [f"{link[key]:,}" for link in links]
    for key, heading in (("paused_ns", "paused"), ("credit_stall_ns", "credit stall")):
        if any(link.get(key) for link in links):
            columns[heading] = [_format_ns(link[key]) for link in links]
    heading, *lines = TextTable(
        [*columns], [*zip(*columns.values(), strict=True)], 1
    ).format_lines()
    yield from ("Busiest links", heading)
    for line, link in zip(lines, links, strict=True):
        yield line
        if link.get("flow_count"):
            flows = [f"{f['id']} ({_format_pair(f)}) {f['share']:.0%}" for f in link["flows"]]
            omitted_count = link["flow_count"] - _MAX_LISTED
            suffix = f", and {omitted_count:,} more" if omitted_count > 0 else ""
            yield f"    classes: {', '.join(_format_classes(link)[:_MAX_LISTED])}"
            yield f"    flows: {', '.join(flows[:_MAX_LISTED])}{suffix}"


def _format_flows(title: str, flows: _Entries) -> Iterator[str]:
    if flows:
        yield title
    for flow in flows:
        yield _format_flow_heading(flow)
        if flow.get("dependency_wait_ns"):
            yield f"    before its start: {_format_ns(flow['dependency_wait_ns'])} for dependencies"
        if flow.get("causes_ns") and flow["fct_ns"]:
            yield f"    time: {', '.join(_format_causes(flow))}"
        if flow.get("links"):
            yield f"    links: {'; '.join(map(_format_flow_link, flow['links'][:_MAX_LISTED]))}"


def _format_flow_heading(flow: Mapping[str, Any]) -> str:
    parts = [flow["class"], _format_pair(flow)]
    if flow["kind"] == "operation":
        return f"{_format_name(flow)} ({', '.join(parts)}): latency {_format_ns(flow['fct_ns'])}"
    time = "FCT" if flow["status"] == "finished" else f"{flow['status']} after"
    details = [f"{time} {_format_ns(flow['fct_ns'])}"]
    if flow["slowdown"]:
        details.append(f"slowdown {format_number(flow['slowdown'], 3)}")
    details += (f"{key} {flow[key]:,}" for key in ("drops", "timeouts") if flow[key])
    return f"{_format_name(flow)} ({', '.join(parts)}, {flow['bytes']:,} B): {', '.join(details)}"


def _format_causes(flow: Mapping[str, Any]) -> Iterator[str]:
    for cause, time_ns in sorted(flow.get("causes_ns", {}).items(), key=lambda item: -item[1]):
        if time_ns > _MIN_LISTED_FRACTION * flow["fct_ns"]:
            yield f"{_format_cause(cause)} {_format_ns(time_ns)} ({time_ns / flow['fct_ns']:.0%})"


def _format_flow_link(link: Mapping[str, Any]) -> str:
    if "fraction" in link:
        return f"{_format_pair(link)} is {link['utilisation']:.0%} utilised"
    drops = f", drops {link['drops']:,}" if link["drops"] else ""
    return (
        f"{_format_pair(link)} queued {_format_ns(link['queueing_ns'])} "
        f"(mean wait {_format_ns(link['mean_wait_ns'])}{drops})"
    )
