"""Read htsim connection matrices (.cm), including triggers."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.io.cells import strip_comments
from rascnet.io.csv_table import Table
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS, PS_PER_UNIT
from rascnet.workload.base import WorkloadContext
from rascnet.workload.formats.flow_table import read_flow_endpoints
from rascnet.workload.model import MAX_FLOWS, MAX_PRIORITY, Flows, check_count

_DONE_TRIGGER_KEYWORDS = ("send_done_trigger", "recv_done_trigger")
_KEYWORDS = ("id", "start", "size", "prio", "trigger", *_DONE_TRIGGER_KEYWORDS)
_HEADER_KEYWORDS = ("nodes", "connections", "triggers", "failures")
_TRIGGER_PATTERNS = {
    "id": r" id (\S+)",
    "kind": r" (oneshot|multishot|barrier)\b",
    "count": r" count (\S+)",
}
_DEFAULT_PRIORITY = 2_000_000
_ENDLESS_PACKETS = 2_000_000_000
_MAX_ID = 10**18


def read_htsim(source: str, text: str, context: WorkloadContext, start_unit: str | None) -> Flows:
    lines = Table.from_lines(source, strip_comments(source, text).lower())
    is_flow = lines.get_text("line").str.contains("->", literal=True)
    is_trigger = lines.get_text("line").str.starts_with("trigger ")
    flows = _parse_flow_lines(lines.filter_rows(is_flow))
    triggers = _parse_trigger_lines(lines.filter_rows(is_trigger))
    node_count = _parse_header(lines.filter_rows(~is_flow & ~is_trigger), len(flows), len(triggers))
    for end in ("src", "dst"):
        flows.parse_integers(end, 0, node_count - 1)
    sizes = flows.parse_integers("size", 0, MAX_SIZE_BYTES)
    flows.check_rows(sizes.is_not_null(), "the flow has no size. Add size BYTES")
    endless_bytes = _ENDLESS_PACKETS * context.payload_bytes
    priorities = flows.parse_integers("prio", 0, MAX_PRIORITY)
    names = _parse_flow_ids(flows)
    dependencies, predecessor_count = _build_trigger_dependencies(flows, triggers)
    after_ack, notes = _find_ack_dependents(flows)
    table = Flows.of(
        dependencies,
        **read_flow_endpoints(flows, context.topology),
        **names,
        bytes=sizes.replace(0, endless_bytes),
        endless=sizes == 0,
        start_ps=_parse_start_times(flows, start_unit),
        predecessor_count=predecessor_count,
        after_ack=after_ack,
        pull_priority=priorities.fill_null(_DEFAULT_PRIORITY) if priorities.count() else None,
    )
    if node_count != (host_count := context.topology.host_count):
        notes.append(
            f"the file declares {node_count:,} nodes, but the fabric has {host_count:,} hosts"
        )
    if lines.get_text("line").str.contains(" addon", literal=True).any():
        notes.append("addon has no effect")
    return replace(table, notes=tuple(f"{source}: {note}" for note in notes))


def _parse_header(header: Table, flow_count: int, trigger_count: int) -> int:
    """Check `header` against `flow_count` and `trigger_count`, and return its node count."""
    actual = {"connections": flow_count, "triggers": trigger_count, "failures": 0}
    declared: dict[str, int] = {}
    for row, line in enumerate(header.get_text("line")):
        key, _, value = line.partition(" ")
        if key == "failure" or (key == "failures" and value != "0"):
            header.reject_row(
                row, "htsim's failures are not supported. Remove them, and use --fail"
            )
        if key not in _HEADER_KEYWORDS or not re.fullmatch("[0-9]{1,18}", value):
            header.reject_row(
                row, f'"{line[:60]}" is not a count, a flow (SRC->DST ...) or a trigger'
            )
        if key in declared:
            header.reject_row(row, f"the header declares {key} twice. Remove one line")
        declared[key] = int(value)
        if declared[key] != actual.get(key, declared[key]):
            header.reject_row(
                row, f"the header declares {value} {key}, but the file has {actual[key]}"
            )
    for key in ("nodes", "connections"):
        if key not in declared:
            raise InputError(f"{header.source}:1: the header line `{key.title()} N` is missing")
    return declared["nodes"]


def _parse_flow_lines(lines: Table) -> Table:
    check_count(len(lines))
    line = lines.get_text("line")
    pairs = f"(?: (?:{'|'.join(_KEYWORDS)}) \\S+| msg(?: [0-9]+)?| addon)*"
    lines.check_rows(
        line.str.contains(f"^[0-9]+->[0-9]+{pairs}$"),
        f'"{{}}" is not SRC->DST followed by KEY NUMBER pairs. Valid keys: {", ".join(_KEYWORDS)}',
        line,
    )
    endpoints = _split_once(_split_once(pl.col("line"), " ")[0], "->")
    cells = {"src": endpoints[0], "dst": endpoints[1], "msg": pl.col("line").str.contains(" msg")}
    for key in _KEYWORDS:
        occurrences = line.str.count_matches(f" {key} ", literal=True)
        lines.check_rows(occurrences <= 1, f"{key} occurs twice in this line. Remove one")
        if occurrences.sum():
            cells[key] = _split_once(_split_once(pl.col("line"), f" {key} ")[1], " ")[0]
    return replace(lines, cells=lines.cells.with_columns(**cells))


def _split_once(text: pl.Expr, separator: str) -> tuple[pl.Expr, pl.Expr]:
    parts = text.str.splitn(separator, 2).struct
    return parts[0], parts[1]


def _parse_trigger_lines(lines: Table) -> Table:
    """Return `lines` with the columns `id`, `kind` and `count`, which may occur in any order."""
    line, any_attribute = lines.get_text("line"), "|".join(_TRIGGER_PATTERNS.values())
    cells = pl.DataFrame({key: line.str.extract(word) for key, word in _TRIGGER_PATTERNS.items()})
    is_barrier = cells["kind"] == "barrier"
    is_valid = (
        line.str.contains(f"^trigger(?:{any_attribute})*$")
        & (line.str.count_matches(any_attribute) == 2 + is_barrier.cast(pl.Int64))
        & cells["id"].is_not_null()
        & (is_barrier == cells["count"].is_not_null())
    )
    lines.check_rows(
        is_valid.fill_null(False),
        "a trigger requires id K, and one of oneshot, multishot or barrier count N",
    )
    return replace(lines, cells=lines.cells.hstack(cells))


def _parse_start_times(flows: Table, unit: str | None) -> pl.Series:
    start = flows.get_text("start")
    has_start = start.is_not_null() | flows.get_text("trigger").is_not_null()
    flows.check_rows(has_start, "the flow requires either start TIME or trigger ID")
    starts_ps = flows.parse_integers("start", 0, MAX_TIME_PS, PS_PER_UNIT[unit or "ns"])
    if unit is None:
        message = "start {} has no unit, and htsim uses both us and ps. Add start_unit=us or =ps"
        flows.check_rows(start.cast(pl.Float64, strict=False) == 0, message, start)
    return starts_ps


def _parse_flow_ids(flows: Table) -> dict[str, pl.Series]:
    """Return the columns `id` and `connection`. `msg` lines with one id share a connection."""
    ids = flows.parse_integers("id", 0, _MAX_ID)
    is_repeated = ~ids.is_first_distinct() & ids.is_not_null()
    message = "the id {} is used twice. Use unique ids, or add msg"
    flows.check_rows(~is_repeated | flows.cells["msg"], message, ids)
    text = ids.cast(pl.String).alias("id")
    if not is_repeated.any():
        return {"id": text}
    numbered = pl.format("{}.{}", "id", pl.col("id").cum_count().over("id"))
    names = text.to_frame().select(
        id=pl.when(is_repeated).then(numbered).otherwise("id"),
        connection=pl.when(pl.col("id").is_duplicated()).then("id"),
    )
    return names.to_dict()


def _find_ack_dependents(flows: Table) -> tuple[pl.Series, list[str]]:
    """Return whether each flow depends on a send_done_trigger, and notes on mixed triggers."""
    trigger_ids, by_senders, by_receivers = (
        flows.parse_integers(key, 0, _MAX_ID) for key in ("trigger", *_DONE_TRIGGER_KEYWORDS)
    )
    after_ack = trigger_ids.is_in(by_senders.drop_nulls().implode()).fill_null(False)
    mixed = trigger_ids.filter(after_ack & trigger_ids.is_in(by_receivers.drop_nulls().implode()))
    return after_ack, [
        f"trigger {trigger} is both a send_done_trigger and a recv_done_trigger, so all of its "
        "flows activate it at the sender's last ACK"
        for trigger in mixed.head(1)
    ]


def _build_trigger_dependencies(
    flows: Table, triggers: Table
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the dependency pairs, and the number of predecessors that each flow requires.

    A flow depends on every flow that activates its trigger. The trigger's kind determines how many
    of them must finish.
    """
    if not len(triggers) and all(
        flows.get_text(key).is_null().all() for key in (*_DONE_TRIGGER_KEYWORDS, "trigger")
    ):
        return np.zeros((0, 2), np.int64), np.zeros(len(flows), np.int64)
    ids = triggers.parse_integers("id", 0, _MAX_ID)
    triggers.check_rows(ids.is_first_distinct(), "trigger {} is defined twice. Use unique ids", ids)
    counts = triggers.parse_integers("count", 1, MAX_FLOWS).fill_null(1)
    kinds = pl.DataFrame({"id": ids, "count": counts, "kind": triggers.get_text("kind")})
    activations = pl.concat(
        _find_trigger_references(flows, key, ids) for key in _DONE_TRIGGER_KEYWORDS
    )
    dependents = _find_trigger_references(flows, "trigger", ids).join(
        kinds, on="id", maintain_order="left"
    )
    rank = pl.col("row").cum_count().over("id")
    required_count = pl.when(pl.col("kind") == "multishot").then(rank).otherwise("count")
    dependents = dependents.select("id", "row", required_count=required_count)
    _check_dependency_count(triggers, ids, activations, dependents)
    pairs = activations.join(dependents, on="id", maintain_order="right_left")["row", "row_right"]
    predecessor_count = np.zeros(len(flows), np.int64)
    predecessor_count[dependents["row"]] = dependents["required_count"]
    dependencies = pairs.to_numpy().astype(np.int64)
    earlier_count = np.bincount(
        dependencies[dependencies[:, 0] < dependencies[:, 1], 1], minlength=len(predecessor_count)
    )
    if (earlier_count < predecessor_count).any():
        problem = "the flow can never start: its trigger has too few activations, or is in a cycle"
        flows.check_rows(_find_startable_flows(predecessor_count, activations, dependents), problem)
    return dependencies, predecessor_count


def _check_dependency_count(
    triggers: Table, ids: pl.Series, activations: pl.DataFrame, dependents: pl.DataFrame
) -> None:
    activation_counts = activations["id"].value_counts(name="activations")
    sizes = activation_counts.join(dependents["id"].value_counts(), on="id")
    sizes = sizes.with_columns(edges=pl.col("activations").cast(pl.Float64) * pl.col("count"))
    try:
        check_count(float(sizes["edges"].sum()), "dependencies")
    except InputError as error:
        trigger, activation_count, dependent_count, _ = sizes.sort("edges", "id").row(-1)
        triggers.reject_row(
            (ids == trigger).arg_true()[0],
            f"{error}. Each of the {dependent_count:,} flows on this trigger depends on the "
            f"{activation_count:,} that activate it. Split them among more triggers",
        )


def _find_trigger_references(flows: Table, key: str, defined: pl.Series) -> pl.DataFrame:
    ids = flows.parse_integers(key, 0, _MAX_ID)
    flows.check_rows(
        ids.is_in(defined.implode()), "trigger {} is not defined. Add its trigger line", ids
    )
    return pl.DataFrame({"id": ids, "row": np.arange(len(ids))}).drop_nulls()


def _find_startable_flows(
    predecessor_count: NDArray[np.int64], activations: pl.DataFrame, dependents: pl.DataFrame
) -> pl.Series:
    """Return whether each flow can ever start, in time linear in the number of `activations`."""
    triggers_by_row, rows_by_activation = defaultdict(list), defaultdict(list)
    for trigger, row in activations.iter_rows():
        triggers_by_row[row].append(trigger)
    for trigger, row, count in dependents.iter_rows():
        rows_by_activation[trigger, count].append(row)
    started_rows, counts = np.flatnonzero(predecessor_count == 0).tolist(), Counter[int]()
    for row in started_rows:
        for trigger in triggers_by_row[row]:
            counts[trigger] += 1
            started_rows += rows_by_activation[trigger, counts[trigger]]
    return pl.Series(np.isin(np.arange(len(predecessor_count)), started_rows))
