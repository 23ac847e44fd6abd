"""Record one flow's packets at each hop, and its routing and transport state, as tables."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.records import (
    ARRIVED,
    CONTROL,
    DATA,
    MARKED,
    NEVER,
    TRIMMED,
    RawRecords,
    RemoteState,
)
from rascnet.engine.simulation import Simulation
from rascnet.engine.state import Tracer
from rascnet.errors import InputError, add_error_context
from rascnet.jit import Struct, as_array, to_span
from rascnet.jit.structs import is_struct
from rascnet.scenario.raw_results import TraceTables
from rascnet.specs import Parameters, Spec, option
from rascnet.workload.model import Flows

MAX_TRACE_ROWS = 1 << 24
_SLOWEST = "slowest"
_POOL_INDEX_FIELDS = ("slot", "first_fraction")
"""These depend on the number of threads."""
_PACKET_KEY = ("sent_ps", "identity", "kind")


class TraceRequest(Parameters):
    flow: str = option(..., "Id of the traced flow, or slowest")
    rows: int = option(2_000_000, "Maximum number of trace records", ge=1, le=MAX_TRACE_ROWS)


def _parse_options(text: str) -> TraceRequest:
    return TraceRequest.check(Spec.parse(f"trace:{text}").options if "=" in text else {})


def is_slowest_requested(text: str, flows: Flows) -> bool:
    """Return True if the `--trace` value `text` has flow=slowest, and no flow has that id."""
    with add_error_context("trace"):
        is_slowest = _parse_options(text).flow == _SLOWEST
    return is_slowest and _SLOWEST not in flows.table["id"].cast(pl.String)


def replace_traced_flow(text: str, flow_id: str) -> str:
    return f"flow={flow_id},rows={_parse_options(text).rows}"


def parse_trace_request(text: str, flows: Flows) -> tuple[int, int]:
    """Return the row in `flows` that the `--trace` value `text` selects, and the record limit."""
    with add_error_context("trace"):
        request = _parse_options(text)
        rows = (flows.table["id"].cast(pl.String) == request.flow).arg_true()
        if rows.is_empty():
            examples = ", ".join(map(str, flows.table["id"].head(3)))
            raise InputError(f'no flow has the id "{request.flow}". The first ids are: {examples}')
    return rows[0], request.rows


def _is_sender_state(owner: Struct, field: str) -> bool:
    element_type = owner.get_element_type(field)
    is_record = is_struct(element_type) and not issubclass(element_type, RemoteState)
    return is_record and field not in owner.private_fields


class Trace:
    def __init__(
        self, simulation: Simulation, state_arrays: list[tuple[Struct, str, int]], max_rows: int
    ) -> None:
        """Attach a tracer to `simulation` that copies the flow's entries of `state_arrays`."""
        self._simulation = simulation
        self._state_fields = [
            (owner, field)
            for owner, field, width in state_arrays
            if width == 1 and _is_sender_state(owner, field)
        ]
        self._record_types = [owner.get_element_type(field) for owner, field in self._state_fields]
        self._dtype = np.dtype([("", record_type.dtype) for record_type in self._record_types])
        pool = simulation.create_pool("traced packets", 2 * MAX_TRACE_ROWS)
        self._tracer = Tracer(
            pool=pool, stop_ps=NEVER, max_records=max_rows, state_bytes=self._dtype.itemsize
        )
        pool.attach(self._tracer, "records")
        pool.attach(self._tracer, "states", self._dtype.itemsize)
        simulation.engine.tracer = self._tracer
        simulation.on_growth.append(self._bind_state_arrays)
        self._bind_state_arrays()

    def build_tables(self) -> TraceTables:
        """Return the earliest records. Only the order at one node is the same in every layout."""
        tracer = self._tracer
        records = as_array(tracer.records)[1 : tracer.pool.used_count]
        slots = 1 + np.lexsort((records["node"], records["time_ps"]))[: tracer.max_records]
        records = as_array(tracer.records)[slots]
        tables = {
            "trace": self._build_hop_table(records),
            "state": self._build_state_table(records, slots),
        }
        return TraceTables(tables, is_complete=len(slots) < tracer.max_records)

    def _bind_state_arrays(self) -> None:
        arrays = [getattr(owner, field) for owner, field in self._state_fields]
        traced = [
            RawRecords(memory=each.view(np.uint8), record_bytes=each.itemsize) for each in arrays
        ]
        self._tracer.traced_records = to_span(RawRecords, traced)

    def _build_hop_table(self, records: NDArray[Any]) -> pl.DataFrame:
        """Return one row per packet and node. Waits and flags derive from the next record."""
        routes, names = self._simulation.routes, records.dtype.names or ()
        ids, port = routes.topology.ids, np.maximum(records["port"], 0)
        table = pl.DataFrame(
            {name: records[name].astype(np.int64) for name in names}
        ).with_row_index()
        table = table.with_columns(
            node=pl.Series(ids[records["node"]]),
            next_node=pl.Series(ids[as_array(routes.peers)[port]]),
            dropped=pl.col("is_dropped").max().over(*_PACKET_KEY, "hop_count") == 1,
            packet=pl.min("index").over(_PACKET_KEY).rank("dense").cast(pl.Int64) - 1,
        )

        def get_next_hop_value(name: str) -> pl.Expr:
            return pl.col(name).shift(-1).over("packet")

        has_arrived, new_flags = (
            pl.col("port") == ARRIVED,
            get_next_hop_value("flags") & ~pl.col("flags"),
        )
        event = pl.when("dropped").then(pl.lit("dropped")).when(has_arrived).then(pl.lit("arrived"))
        return table.filter(~records["is_dropped"]).select(
            "packet",
            kind=pl.col("kind").replace_strict({DATA: "data", CONTROL: "reply"}),
            seq="seq",
            hop="hop_count",
            node="node",
            next_node=pl.when(~has_arrived).then("next_node"),
            time_ns=pl.col("time_ps") / 1000,
            wait_ns=(
                get_next_hop_value("time_ps")
                - pl.col("time_ps")
                - get_next_hop_value("idle_hop_ps")
            )
            / 1000,
            event=event.otherwise(pl.lit("forwarded")),
            marked=(new_flags & MARKED != 0).fill_null(False),
            trimmed=(new_flags & TRIMMED != 0).fill_null(False),
        )

    def _build_state_table(self, records: NDArray[Any], slots: NDArray[np.int64]) -> pl.DataFrame:
        """Return the stack's state after each transmission and each response at the sender."""
        is_sent = (records["kind"] == DATA) & (records["hop_count"] == 0) & ~records["is_dropped"]
        rows = np.flatnonzero(is_sent | (records["kind"] == CONTROL) & (records["port"] == ARRIVED))
        columns = {"time_ns": records["time_ps"][rows] / 1000}
        for record_type, part in zip(self._record_types, self._dtype.names or (), strict=True):
            states = as_array(self._tracer.states).view(self._dtype)[part][slots[rows]]
            scalar_names = [
                name
                for name in record_type.layout
                if states.dtype[name].kind != "V" and name not in _POOL_INDEX_FIELDS
            ]
            columns |= {
                f"{record_type.__name__.lower()}.{name}": states[name].astype(float)
                for name in scalar_names
            }
        return pl.DataFrame(columns)
