"""What a rerun must observe, and the form in which either engine reports it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from rascnet.jit import I32, Span, to_span
from rascnet.scenario.probes import Probe

UNSELECTED = -1
SENDER_CAUSES = (
    *("serialisation", "congestion_control", "nic_sharing", "earlier_messages"),
    *("pauses", "loss_recovery", "timeouts"),
)
CAUSES = (
    *SENDER_CAUSES,
    *("propagation", "queueing", "reordering", "device", "link_sharing", "unfinished"),
)


class Selection(NamedTuple):
    links: NDArray[np.int64]
    """Rows of links.csv."""
    flows: pl.DataFrame
    """The result of `select_slowest`, with each `row` in the scenario's flow table."""
    utilisation: NDArray[np.float64]
    """The utilisation of every link, which covers `interval_ps`."""
    interval_ps: tuple[int, int]


def index_selected(length: int, selected: ArrayLike) -> Span[I32]:
    """Return, for each of `length` items, its index in `selected`, or UNSELECTED."""
    indices, items = np.full(length, UNSELECTED), np.asarray(selected, np.int64)
    indices[items] = np.arange(len(items))
    return to_span(I32, indices)


class Delays(NamedTuple):
    causes_ps: Mapping[str, int]
    """The parts of the elapsed time, by some of `CAUSES`."""
    links: pl.DataFrame
    """The `link` index and measurements of the links that delayed the flow, worst first."""


class Rerun(Protocol):
    @property
    def probes(self) -> Sequence[Probe]: ...

    def on_pause(self) -> None:
        """Called between two slices of the run."""

    def finish(self) -> None:
        """Called when the run has ended, before the methods below."""

    def get_link_bytes(self) -> NDArray[Any]:
        """Return the bytes on the wire, indexed by selected link and then by flow row."""

    def explain_delays(self, flow: dict[str, Any], /) -> Delays:
        """Return the delays of a row of `Selection.flows`."""
