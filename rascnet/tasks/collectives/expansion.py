"""List all messages of a plan with their dependencies, for export as a flow file."""

from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.jit import Span, Struct, as_array, noinline_kernel, zeros
from rascnet.tasks.collectives.plan import Plan
from rascnet.tasks.collectives.steps import (
    count_sends,
    get_send_bytes,
    get_send_peer,
    get_send_step,
)

IntArray = NDArray[np.int64]


class _Message(Struct):
    src: int
    dst: int
    lane: int
    step: int
    receive_step: int
    bytes: int


@noinline_kernel
def _fill_messages(plan: Plan, messages: Span[_Message]) -> None:
    count = 0
    for step in range(plan.step_count):
        for lane in range(plan.lane_count):
            for member in range(plan.member_count):
                for index in range(count_sends(plan, member, lane, step)):
                    message = messages[count]
                    message.src, message.lane, message.step = member, lane, step
                    message.dst = get_send_peer(plan, member, lane, step, index)
                    message.receive_step = get_send_step(plan, member, lane, step, index)
                    message.bytes = get_send_bytes(plan, member, lane, step, index)
                    count += 1


class MessageTable:
    """The messages of a plan, in step order.

    A connection (src, dst, lane) delivers in order, so of the messages that a member awaits on one
    connection, only the last becomes a dependency.
    """

    def __init__(self, plan: Plan) -> None:
        messages = zeros(_Message, plan.message_count)
        _fill_messages(plan, messages)
        columns = {name: as_array(messages)[name] for name in _Message.layout}
        self.messages = pl.DataFrame(columns | {"row": np.arange(plan.message_count)})

    def count_max_dependencies(self) -> int:
        """Return an upper bound on the length of `list_dependencies`."""
        in_degrees = self._select_connections("first").group_by("dst", "lane").len()
        later_sends = self.messages.filter(pl.col("step") > 0).select(dst="src", lane="lane")
        return int(later_sends.join(in_degrees, on=["dst", "lane"])["len"].cast(pl.Int64).sum())

    def list_dependencies(self) -> IntArray:
        """Return pairs of rows: (a message that a lane has awaited, a message that it sends)."""
        key = ["member", "lane", "peer"]
        received = self.messages.select(
            "lane", "receive_step", member="dst", peer="src", predecessor="row"
        )
        sent = self.messages.filter(pl.col("step") > 0).select("lane", "step", "row", member="src")
        candidates = sent.join(received.select(key).unique(), on=key[:2], maintain_order="left")
        pairs = candidates.join_asof(
            received.sort("receive_step"),
            left_on="step",
            right_on="receive_step",
            by=key,
            allow_exact_matches=False,
            check_sortedness=False,
        )
        return pairs.select("predecessor", "row").drop_nulls().sort(pl.all()).to_numpy()

    def count_round_dependencies(self) -> int:
        """Return the length of `list_round_dependencies`."""
        connections = self._select_connections("first")
        in_degrees = connections.group_by("dst").len()
        joined = connections.join(in_degrees, left_on="src", right_on="dst")
        return int(joined["len"].cast(pl.Int64).sum())

    def list_round_dependencies(self) -> IntArray:
        """Return pairs of rows: (a last message to a member, a first message from it)."""
        last = self._select_connections("last").select(member="dst", predecessor="row")
        first = self._select_connections("first").select("row", member="src")
        return last.join(first, on="member").drop("member").sort(pl.all()).to_numpy()

    def _select_connections(self, keep: Literal["first", "last"]) -> pl.DataFrame:
        return self.messages.unique(["src", "dst", "lane"], keep=keep)
