"""Random packet spraying."""

from typing import ClassVar

from rascnet.jit import Struct, kernel
from rascnet.maxmin.link_fractions import FractionList, LinkWeights, add_spray_fractions
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.topology.forwarding_table import Routes


@ROUTINGS.add("spray")
class Spray(Routing):
    """At each hop, each packet takes a uniformly random shortest-path port.

    It reorders packets, and uses only the links on shortest paths.
    """

    allows_any_first_hop: ClassVar[bool] = True

    def get_link_fractions(self, routes: Routes) -> LinkWeights:
        return LinkWeights(routes, trace_flow=trace_link_fractions)


@kernel
def trace_link_fractions(_: Struct, trace: FractionList, src: int, dst: int, label: int) -> None:
    add_spray_fractions(trace, src, dst)
