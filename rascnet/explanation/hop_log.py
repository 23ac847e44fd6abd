"""Reduce the observer's hop records, as they arrive, to totals per link and critical packets.

A message's critical packet is the last one that its delivery needed. Only the records of packets
in flight and of candidates for that role are kept, so memory does not grow with the run's length.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.records import ARRIVED

_PACKET_KEY = ("owner", "identity", "seq")
_MESSAGE_KEY = ("row", "operation_key", "server", "is_response")
_LINK_KEY = ("row", "port")


class HopLog:
    def __init__(self, targets: pl.DataFrame) -> None:
        """`targets` has the `row` and `elapsed_ps` of each selected flow or operation."""
        self._targets = targets.select(pl.col("row").cast(pl.Int32), "elapsed_ps")
        self._pending: list[NDArray[Any]] = []
        self.link_totals = pl.DataFrame()
        """For each `row` and `port`: its `packets`, their summed `wait_ps`, and its `drops`."""
        self.packets = pl.DataFrame()
        """The critical packet of each message, with its `arrival_ps` and `MessageProgress`."""
        self._hops = pl.DataFrame()

    @property
    def pending_count(self) -> int:
        return sum(map(len, self._pending))

    def add_records(self, new_records: NDArray[Any]) -> None:
        """Add the next `HopRecord`s, in the order in which they were logged."""
        dtype, raw_type = new_records.dtype, f"V{new_records.itemsize}"
        # NumPy copies plain bytes several times faster than nested fields.
        raw_records = np.concatenate([*self._pending, new_records.view(raw_type)])
        records = raw_records.view(dtype)
        names = [name for name in records.dtype.names or () if name != "message"]
        table = pl.DataFrame({name: records[name].copy() for name in names}).with_row_index()
        has_ended = ((pl.col("port") == ARRIVED) | pl.col("is_dropped")).any().over(_PACKET_KEY)
        table = table.with_columns(has_ended=has_ended)
        self._pending = [raw_records[~table["has_ended"].to_numpy()]]
        hops = _compute_waits(table.filter("has_ended"))
        self._add_link_totals(hops)
        packets = _list_needed_packets(hops, raw_records, dtype)
        self.packets = self._select_critical_packets(packets)
        self._hops = pl.concat([self._hops, hops], how="diagonal").join(
            self.packets, _PACKET_KEY, "semi", maintain_order="left"
        )

    def get_hops(self, packet: dict[str, Any]) -> pl.DataFrame:
        """Return the `port` and the delays of each link that `packet` of `packets` crossed."""
        key = {name: packet[name] for name in _PACKET_KEY}
        return self._hops.filter(pl.col("port") != ARRIVED, **key)

    def _add_link_totals(self, hops: pl.DataFrame) -> None:
        rows = hops.filter(pl.col("port") != ARRIVED).select(
            *_LINK_KEY,
            packets=pl.col("wait_ps").is_not_null().cast(pl.Int64) * pl.col("weight"),
            wait_ps=pl.col("wait_ps").cast(pl.Float64) * pl.col("weight"),
            drops=pl.col("is_dropped").cast(pl.Int64),
        )
        self.link_totals = (
            pl.concat([self.link_totals, rows], how="diagonal").group_by(_LINK_KEY).sum()
        )

    def _select_critical_packets(self, packets: pl.DataFrame) -> pl.DataFrame:
        """Return each message's last packet, among `packets` and the earlier candidates."""
        is_in_time = pl.col("arrival_ps") - pl.col("start_ps") <= pl.col("elapsed_ps")
        packets = packets.join(self._targets, "row").filter(is_in_time)
        packets = pl.concat([self.packets, packets], how="diagonal").sort("arrival_ps", "identity")
        return packets.unique(_MESSAGE_KEY, keep="last", maintain_order=True)


def _compute_waits(records: pl.DataFrame) -> pl.DataFrame:
    """Return `records`, each with the delays on its own `port`, which the next record shows."""
    records = records.sort(*_PACKET_KEY, "index")

    def get_next_value(name: str) -> pl.Expr:
        has_next = pl.col("hop_count").shift(-1) == pl.col("hop_count") + 1
        return pl.when(has_next).then(pl.col(name).shift(-1))

    port_ps = get_next_value("time_ps") - pl.col("time_ps") - get_next_value("propagation_ps")
    # `serialisation_ps` is too long if the link was slowed after the packet was transmitted.
    wait_ps = (port_ps - get_next_value("serialisation_ps")).clip(0)
    paused_ps = get_next_value("upstream_paused_ps") - pl.col("port_paused_ps")
    return records.with_columns(
        serialisation_ps=port_ps - wait_ps,
        propagation_ps=get_next_value("propagation_ps"),
        wait_ps=wait_ps,
        paused_ps=pl.min_horizontal(paused_ps, wait_ps).clip(0),
    )


def _list_needed_packets(
    hops: pl.DataFrame, raw_records: NDArray[Any], dtype: np.dtype[Any]
) -> pl.DataFrame:
    """Return the needed packets of `hops`, with the progress of their message when sent."""
    arrivals = hops.filter("is_needed").select(*_PACKET_KEY, arrival_ps="time_ps")
    packets = hops.filter(hop_count=0).select("index", "row", *_PACKET_KEY)
    packets = packets.join(arrivals, _PACKET_KEY)
    messages = raw_records[packets["index"].to_numpy()].view(dtype)["message"]
    columns = {name: messages[name].copy() for name in messages.dtype.names or ()}
    return packets.drop("index").hstack(pl.DataFrame(columns))
