"""Observe a rerun on the packet engine."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.simulation import Simulation
from rascnet.engine.state import Tracer
from rascnet.explanation.findings import SENDER_CAUSES, Delays, Selection, index_selected
from rascnet.explanation.hop_log import HopLog
from rascnet.explanation.observer import NicActivity, Observer, Target, observe_packet
from rascnet.jit import as_array, zeros
from rascnet.rpc.records import RpcState
from rascnet.scenario.builder import ResolvedScenario

_BATCH_RECORDS, _MAX_RECORDS = 1 << 17, 1 << 26


class PacketRerun:
    """Makes every packet of `simulation`, which must have one thread, pass the observer."""

    probes = ()

    def __init__(
        self,
        resolved: ResolvedScenario,
        simulation: Simulation,
        rpc: RpcState | None,
        selection: Selection,
    ) -> None:
        engine, flows, rows = simulation.engine, simulation.flows, selection.flows["row"]
        self._simulation = simulation
        self._log = HopLog(selection.flows)
        ports = simulation.routes.port_of_link[selection.links]
        self._observer = observer = Observer(
            engine=engine,
            first_ps=selection.interval_ps[0],
            last_ps=selection.interval_ps[1],
            link_of_port=index_selected(len(engine.ports), ports),
            link_bytes=zeros(int, len(ports) * len(flows)),
            selection_of_row=index_selected(len(flows), rows),
            targets=zeros(Target, len(rows)),
            is_selected_host=zeros(bool, resolved.topology.node_count),
            nics=zeros(NicActivity, len(engine.nics)),
            hop_pool=simulation.create_pool("logged hops", _MAX_RECORDS),
        )
        as_array(observer.is_selected_host)[flows["src"][rows.to_numpy()]] = True
        for name in Target.layout:
            as_array(observer.targets)[name] = selection.flows[name].to_numpy()
        if rpc:
            observer.rpc = rpc
        observer.hop_pool.attach(observer, "hops")
        engine.message_pool.attach(observer, "messages")
        engine.tracer = Tracer(observer=observer, observe=observe_packet)
        flows["is_traced"] = True

    def on_pause(self) -> None:
        if self._observer.hop_pool.used_count > max(_BATCH_RECORDS, self._log.pending_count):
            self._drain_records()

    def finish(self) -> None:
        self._drain_records()

    def _drain_records(self) -> None:
        pool = self._observer.hop_pool
        self._log.add_records(as_array(self._observer.hops)[1 : pool.used_count])
        pool.extent[0] = 1

    def get_link_bytes(self) -> NDArray[Any]:
        return as_array(self._observer.link_bytes).reshape(-1, len(self._simulation.flows) or 1)

    def explain_delays(self, flow: dict[str, Any]) -> Delays:
        """Return the delays of a row of `Selection.flows`, along its critical packets."""
        packets = self._find_critical_packets(flow)
        causes_ps, waits_ps = Counter[str](), Counter[int]()
        for packet in packets:
            causes_ps.update({cause: packet[f"{cause}_ps"] for cause in SENDER_CAUSES})
            for hop in self._log.get_hops(packet).to_dicts():
                causes_ps["serialisation"] += hop["serialisation_ps"]
                causes_ps["propagation"] += hop["propagation_ps"]
                causes_ps["pauses"] += hop["paused_ps"]
                causes_ps["queueing"] += hop["wait_ps"] - hop["paused_ps"]
                waits_ps[hop["port"]] += hop["wait_ps"] - hop["paused_ps"]
        if len(packets) == 2:
            _attribute_server_time(causes_ps, *packets)
        remainder = "reordering" if flow["status"] == "finished" else "unfinished"
        causes_ps[remainder] = flow["elapsed_ps"] - sum(causes_ps.values())
        return Delays(causes_ps, self._list_links(flow["row"], waits_ps))

    def _find_critical_packets(self, flow: dict[str, Any]) -> list[dict[str, Any]]:
        """Return a flow's critical packet, or those of an operation's request and response."""
        packets = self._log.packets.filter(row=flow["row"])
        if not flow["is_client"]:
            return packets.to_dicts()
        responses = packets.filter("is_response").tail(1)
        requests = packets.filter(is_response=False).join(
            responses, ["operation_key", "server"], "semi"
        )
        return [*requests.to_dicts(), *responses.to_dicts()] if len(requests) else []

    def _list_links(self, row: int, waits_ps: Counter[int]) -> pl.DataFrame:
        totals, port_of_link = (
            self._log.link_totals.filter(row=row),
            self._simulation.routes.port_of_link,
        )
        link_of_port = as_array(index_selected(len(self._simulation.engine.ports), port_of_link))
        ports = totals["port"].to_numpy()
        links = totals.select(
            link=link_of_port[ports],
            queueing_ns=np.array([waits_ps[port] for port in ports.tolist()]) / 1000,
            mean_wait_ns=(pl.col("wait_ps") / pl.col("packets").clip(1) / 1000).round(3),
            packets="packets",
            drops="drops",
        )
        total_wait_ns = pl.col("mean_wait_ns") * pl.col("packets")
        return links.filter(pl.max_horizontal("queueing_ns", "mean_wait_ns", "drops") > 0).sort(
            "queueing_ns", "drops", total_wait_ns, -pl.col("link"), descending=True
        )


def _attribute_server_time(
    causes_ps: Counter[str], request: dict[str, Any], response: dict[str, Any]
) -> None:
    """Split the time from the arrival of `request` until `response` could be sent.

    The `earlier_messages_ps` of `response` starts with the operation, so it includes `request`.
    """
    server_ps = response["earlier_messages_ps"] - (request["arrival_ps"] - request["start_ps"])
    causes_ps["device"] = min(response["device_ps"], server_ps)
    causes_ps["earlier_messages"] = request["earlier_messages_ps"] + server_ps - causes_ps["device"]
