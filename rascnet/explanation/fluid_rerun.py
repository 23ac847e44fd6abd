"""Observe a rerun on the fluid engine, in which each transfer has fixed link fractions."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.ideal_times import compute_ideal_times_ps
from rascnet.engine.records import NEVER
from rascnet.explanation.findings import UNSELECTED, Delays, Selection, index_selected
from rascnet.fluid.loop import FluidEngine, get_flow
from rascnet.fluid.simulation import FluidSimulation
from rascnet.fluid.transfers import get_newly_sent_bits, get_running_slots
from rascnet.jit import I32, Span, Struct, as_array, noinline_kernel, to_span, zeros
from rascnet.maxmin.dense_fractions import get_fraction
from rascnet.maxmin.flow_entries import add_flow_load
from rascnet.scenario.builder import ResolvedScenario


class TransferObserver(Struct):
    fluid: FluidEngine
    ports: Span[I32]
    """The port of each selected link."""
    link_of_port: Span[I32]
    selection_of_row: Span[I32]
    row_of_rank: Span[I32]
    link_bytes: Span[float]
    """Indexed by selected link, then flow row."""
    fractions: Span[float]
    """Indexed by selected flow, then port."""


@noinline_kernel
def count_transfer(observer: TransferObserver, slot: int) -> None:
    """Add the bytes that transfer `slot` has sent so far to the selected links."""
    fluid, flows = observer.fluid, observer.fluid.transfers.filling.flows
    transfer, entry, weights = fluid.transfers.entries[slot], flows.entries[slot], flows.weights
    sent_bytes = (transfer.sent_bits + get_newly_sent_bits(transfer, fluid.now_ps)) / 8
    row, row_count = transfer.flow, len(fluid.flows)
    if row < 0:  # A job's message with no row of its own counts in its sender's.
        row = observer.row_of_rank[get_flow(fluid, row).client_index]
    for link in range(len(observer.ports) * weights.is_dense):
        fraction = get_fraction(weights.table, entry.src, observer.ports[link])
        fraction += get_fraction(
            weights.table, weights.host_count + entry.dst, observer.ports[link]
        )
        observer.link_bytes[link * row_count + row] += sent_bytes * fraction
    for each in flows.link_fractions.subspan(entry.first_fraction, entry.fraction_count):
        link = observer.link_of_port[each.link]
        if link != UNSELECTED:
            observer.link_bytes[link * row_count + row] += sent_bytes * each.fraction
    if observer.selection_of_row[row] != UNSELECTED:
        first = observer.selection_of_row[row] * weights.link_count
        fractions = observer.fractions.subspan(first, weights.link_count)
        fractions.fill(0.0)
        add_flow_load(flows, entry, 1.0, fractions)


@noinline_kernel
def _count_running_transfers(observer: TransferObserver) -> None:
    for slot in get_running_slots(observer.fluid.transfers):
        count_transfer(observer, slot)


class FluidRerun:
    """It is also the probe that reads the byte counts at the edges of the interval."""

    def __init__(
        self, resolved: ResolvedScenario, simulation: FluidSimulation, selection: Selection
    ) -> None:
        self._simulation, self._selection, self.probes = simulation, selection, (self,)
        first_ps, last_ps = selection.interval_ps
        self._pending_edges_ps = [max(first_ps - 1, 0), last_ps]
        self._snapshots: list[NDArray[np.float64]] = []
        flows, port_count = simulation.flows, len(simulation.routes.peers)
        ports = simulation.routes.port_of_link[selection.links]
        rank_rows = np.flatnonzero(resolved.flows.is_rank)
        self._observer = TransferObserver(
            fluid=simulation.engine,
            ports=to_span(I32, ports),
            link_of_port=index_selected(port_count, ports),
            selection_of_row=index_selected(len(flows), selection.flows["row"]),
            row_of_rank=to_span(I32, rank_rows[flows["client_index"][rank_rows].argsort()]),
            link_bytes=zeros(float, len(ports) * len(flows)),
            fractions=zeros(float, len(selection.flows) * port_count),
        )
        simulation.engine.observer, simulation.engine.observe = self._observer, count_transfer

    @property
    def due_ps(self) -> int:
        return min(self._pending_edges_ps, default=NEVER)

    def record_sample(self) -> None:
        self._snapshots.append(self._read_link_bytes())
        del self._pending_edges_ps[0]

    def _read_link_bytes(self) -> NDArray[np.float64]:
        """Return the counts with those of the running transfers, which are not retained."""
        link_bytes = as_array(self._observer.link_bytes)
        completed = link_bytes.copy()
        _count_running_transfers(self._observer)
        totals, link_bytes[:] = link_bytes.copy(), completed
        return totals

    def on_pause(self) -> None:
        """Do nothing, since no records accumulate."""

    def finish(self) -> None:
        self._snapshots += [self._read_link_bytes()] * len(self._pending_edges_ps)

    def get_link_bytes(self) -> NDArray[Any]:
        before, after = self._snapshots
        return (after - before).reshape(len(self._selection.links), len(self._simulation.flows))

    def explain_delays(self, flow: dict[str, Any]) -> Delays:
        routes, index = self._simulation.routes, self._observer.selection_of_row[flow["row"]]
        by_port = as_array(self._observer.fractions).reshape(-1, len(routes.peers))[index]
        links = np.argsort(-self._selection.utilisation, kind="stable")
        table = pl.DataFrame(
            {"link": links, "fraction": by_port[routes.port_of_link[links]].round(6)}
        )
        return Delays(self._split_fct(flow), table.filter(pl.col("fraction") > 0))

    def _split_fct(self, flow: dict[str, Any]) -> dict[str, int]:
        """Separate the ideal FCT from the rest. Propagation is the ideal FCT of one byte."""
        record, elapsed_ps = self._simulation.flows[[flow["row"]]], flow["elapsed_ps"]
        if flow["status"] != "finished":
            return {"unfinished": elapsed_ps}
        record["bytes"] = 1
        latency_ps = int(compute_ideal_times_ps(self._simulation.engine.network, record)[0])
        propagation_ps, ideal_ps = min(latency_ps, elapsed_ps), min(flow["ideal_ps"], elapsed_ps)
        return {
            "propagation": propagation_ps,
            "serialisation": ideal_ps - propagation_ps,
            "link_sharing": elapsed_ps - ideal_ps,
        }
