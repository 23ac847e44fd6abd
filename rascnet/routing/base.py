"""The base class and registry of routing schemes."""

from typing import ClassVar

from rascnet.engine.api import Engine
from rascnet.engine.records import Stack
from rascnet.errors import InputError
from rascnet.maxmin.link_fractions import LinkWeights
from rascnet.specs import Registry, Scheme
from rascnet.topology.forwarding_table import Routes


class Routing(Scheme):
    allows_any_first_hop: ClassVar[bool] = False
    """Whether a multi-link host may send a packet on any idle shortest-path port."""
    preserves_order: ClassVar[bool] = False
    """Whether a flow uses one path at a time, so that its packets arrive in order."""
    is_node_local: ClassVar[bool] = False
    """A plug-in's promise that each hook uses only the state of the node at which it runs."""

    def check_routes(self, routes: Routes) -> None:
        """Raise InputError if the routing cannot reach all hosts over `routes`."""

    def install(self, stack: Stack, engine: Engine) -> None:
        """Set the routing hooks of `stack`. The default sprays packets over shortest paths."""

    def get_link_fractions(self, routes: Routes) -> LinkWeights:
        """Return the fraction of a flow's traffic on each link, for an oblivious routing."""
        raise InputError(
            f"{self.kind} adapts to the load, so it has no fixed link weights. "
            "Use an oblivious routing, such as spray, or another transport"
        )

    def visits_every_host(self, routes: Routes) -> bool:
        """Return True if the packets of each long flow pass through every host."""
        return False


ROUTINGS: Registry[Routing] = Registry("routing", "rascnet.routing")
