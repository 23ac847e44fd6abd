"""The description of a transport that the fluid engine simulates in its place."""

from typing import NamedTuple


class FluidModel(NamedTuple):
    headroom: float = 0.0
    """The fraction of each link's capacity that is not allocated."""
    max_rounds: int = 0
    """The limit on water-filling rounds, or 0 for exact max-min rates."""
    is_responsive: bool = True
    """Whether flows slow down on a saturated link. If not, each sends at `rate_bps`."""
    rate_bps: int | None = None
    """The rate of an unresponsive flow. None is the rate of its source's links."""
    has_acks: bool = True
    needs_ordering: bool = False
    """Whether the transport treats reordering as loss, which the fluid engine cannot model."""
    option_names: tuple[str, ...] = ()
    """The transport's options that the model uses."""
