"""The base class and registry of topology schemes."""

from rascnet.errors import add_error_context
from rascnet.specs import Registry, Spec
from rascnet.topology.model import LinkDefaults, Topology
from rascnet.topology.racks import MultiRackScheme


class TopologyScheme(MultiRackScheme):
    def build(self, defaults: LinkDefaults) -> Topology:
        return self.join_racks(self.build_rack(defaults), defaults)

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        """Return one rack's topology. `defaults` applies to links with no rate or latency."""
        raise NotImplementedError


TOPOLOGIES: Registry[TopologyScheme] = Registry("topology", "rascnet.topology", "topologies")


def build_topology(text: str, defaults: LinkDefaults) -> Topology:
    """Return the topology for the spec `text`, which names a scheme, a preset or a file."""
    with add_error_context("topology"):
        return TOPOLOGIES.create(Spec.parse(text)).build(defaults)
