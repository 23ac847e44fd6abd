"""Load balancers move nodes between web sites without using the nodes' CPUs.

Each balancer polls the nodes by RDMA. One word, the epoch, is a sequence lock: it is odd during a
move, and a successful compare-and-swap proves that no node has moved since the poll.
"""

from collections import Counter
from itertools import count
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import pydantic

from rascnet.errors import InputError
from rascnet.services.base import SERVICES, Model, Service, Testbed
from rascnet.services.hosts import Host, Steps
from rascnet.services.parameters import HostCount, Interval, Nanoseconds, PositiveCount, Size
from rascnet.specs import AnyCase, option

ReconfigurationScheme = Annotated[Literal["rigid", "reconf", "reconf-p", "reconf-pq"], AnyCase]
TrafficPattern = Annotated[Literal["bursts", "high-first", "low-first", "together"], AnyCase]
HostCounts = Annotated[
    tuple[HostCount, ...], pydantic.BeforeValidator(lambda text: str(text).split("+"))
]
_GUARANTEE_SAMPLE_COUNT = 2000


@SERVICES.add("reconfiguration")
class Reconfiguration(Service):
    """Web sites share nodes. Site 0 has the highest priority. Roles: nodes, balancers."""

    argument: ClassVar[str] = "scheme"
    scheme: ReconfigurationScheme = option(
        "reconf",
        "rigid moves no nodes; reconf moves idle nodes; reconf-p also moves busy nodes, by "
        "priority; reconf-pq does so within the guarantees",
    )
    traffic: TrafficPattern = option(
        "bursts",
        "bursts: all clients target each site in turn. Otherwise each site has its own clients, "
        "which start after the warmup (together), except that one site's start at time 0 "
        "(high-first, low-first)",
    )
    burst: int = option(2048, "Requests per burst", ge=1)
    clients: PositiveCount = option(64, "Number of clients, each with one outstanding request")
    sites: int = option(2, "Number of web sites", ge=2, le=100)
    nodes: HostCount = option(8, "Number of nodes, initially divided evenly among the sites")
    guarantees: HostCounts | None = option(
        None, "Nodes guaranteed to each site, as 4+3; by default, an equal division"
    )
    balancers: HostCount = option(2, "Load balancers per site")
    request_time: Nanoseconds = option("1ms", "Node CPU time per request")
    size: Size = option("1KiB", "Size of a reply")
    poll: Interval = option("20ms", "Interval at which a balancer reads the nodes' loads")
    threshold: float = option(2, "Requests per node above which a site is overloaded", ge=1)
    history: int = option(3, "Consecutive polls that must indicate a move", ge=1)
    move: Nanoseconds = option("50ms", "Time to move a node to another site")
    cores: PositiveCount = option(1, "CPU cores per host")

    @pydantic.model_validator(mode="after")
    def _check_guarantees(self) -> Self:
        if self.nodes < self.sites:
            raise InputError(f"nodes={self.nodes} is less than sites={self.sites}. Increase nodes")
        if len(self.guaranteed_nodes) != self.sites or sum(self.guaranteed_nodes) > self.nodes:
            raise InputError(
                f"guarantees={'+'.join(map(str, self.guaranteed_nodes))} is invalid. Specify "
                f"{self.sites} counts, one per site, with a sum of at most nodes={self.nodes}"
            )
        return self

    @property
    def guaranteed_nodes(self) -> tuple[int, ...]:
        return self.guarantees or (self.nodes // self.sites,) * self.sites

    def can_acquire_node(
        self, site: int, donor: int, node_counts: Counter[int], loads: Counter[int]
    ) -> bool:
        """Return True if the scheme lets `site` acquire a node from the site `donor`.

        `node_counts` and `loads` (requests in progress) are by site. Every site keeps one node.
        """
        is_overloaded = loads[site] > self.threshold * node_counts[site]
        if site == donor or node_counts[donor] == 1 or not is_overloaded:
            return False
        if loads[donor] < node_counts[donor]:
            return True
        if self.scheme == "reconf-pq":
            has_surplus = node_counts[donor] > self.guaranteed_nodes[donor]
            return has_surplus and (site < donor or node_counts[site] < self.guaranteed_nodes[site])
        return self.scheme == "reconf-p" and site < donor

    def start(self, bed: Testbed) -> Model:
        return ReconfigurationModel(self, bed)


class NodeStatus(NamedTuple):
    """The words that a balancer polls. The field names are keys of `Host.memory`."""

    site: int
    requests: int


MOVING = -1
"""The `site` of a node while it moves between sites."""


class LoadBalancer:
    def __init__(self, config: Reconfiguration, host: Host, site: int, nodes: list[Host]) -> None:
        self.config, self.host, self.site, self.nodes, self.env = (
            config,
            host,
            site,
            nodes,
            host.env,
        )
        self.site_nodes = [node for node in nodes if node.memory["site"] == site]
        self.outstanding: Counter[Host] = Counter()
        self.move_count = 0

    def forward_request(self) -> Steps[None]:
        """Send a request to the node with the fewest outstanding; retry if that node has moved."""
        while True:
            while not self.site_nodes:
                yield self.env.timeout(self.config.poll)
            node = min(self.site_nodes, key=self.outstanding.__getitem__)
            self.outstanding[node] += 1
            is_served = yield from self.host.ask(
                node, self.serve_request(node), reply_bytes=self.config.size
            )
            self.outstanding[node] -= 1
            if is_served:
                return
            self.site_nodes = [other for other in self.site_nodes if other is not node]

    def serve_request(self, node: Host) -> Steps[bool]:
        if node.memory["site"] != self.site:
            return False
        yield from node.run_on_cpu(self.config.request_time)
        return True

    def monitor_load(self, delay_ns: float) -> Steps[None]:
        yield self.env.timeout(delay_ns)
        host, lock_host, consecutive_polls, last_epoch = self.host, self.nodes[0], 0, 0
        while True:
            epoch = yield from host.read(lock_host, "epoch")
            node = self.select_node((yield from self.poll_nodes()))
            consecutive_polls = (
                consecutive_polls + 1 if node and epoch == last_epoch and epoch % 2 == 0 else 0
            )
            if node and consecutive_polls >= self.config.history:
                prior_epoch = yield from host.compare_and_swap(lock_host, "epoch", epoch, epoch + 1)
                if prior_epoch == epoch:
                    yield from self.acquire_node(node)
                    yield from host.fetch_and_add(lock_host, "epoch")
            last_epoch = epoch
            yield self.env.timeout(self.config.poll)

    def poll_nodes(self) -> Steps[dict[Host, NodeStatus]]:
        reads = [
            self.env.process(self.host.read_words(node, NodeStatus._fields)) for node in self.nodes
        ]
        words = yield self.env.all_of(reads)
        statuses = {
            node: NodeStatus(*words[read]) for node, read in zip(self.nodes, reads, strict=True)
        }
        self.site_nodes = [node for node in statuses if statuses[node].site == self.site]
        return statuses

    def select_node(self, statuses: dict[Host, NodeStatus]) -> Host | None:
        """Return the least loaded node in `statuses` that this site may acquire, or None."""
        node_counts, loads = Counter(status.site for status in statuses.values()), Counter[int]()
        for status in statuses.values():
            loads[status.site] += status.requests
        sites = range(self.config.sites)
        donors = {
            donor
            for donor in sites
            if self.config.can_acquire_node(self.site, donor, node_counts, loads)
        }
        candidates = (node for node in statuses if statuses[node].site in donors)
        return min(candidates, key=lambda node: statuses[node].requests, default=None)

    def acquire_node(self, node: Host) -> Steps[None]:
        """Move `node` to this site, after draining the requests of its previous site."""
        yield from self.host.write(node, "site", MOVING)
        yield self.env.timeout(self.config.move)
        while (yield from self.host.read(node, "requests")):
            yield self.env.timeout(self.config.poll)
        yield from self.host.write(node, "site", self.site)
        self.site_nodes.append(node)
        self.move_count += 1


class ReconfigurationModel(Model):
    def __init__(self, config: Reconfiguration, bed: Testbed) -> None:
        self.config, self.bed, env = config, bed, bed.env
        self.nodes, hosts = bed.hosts(nodes=config.nodes, balancers=config.sites * config.balancers)
        for index, node in enumerate(self.nodes):
            node.memory["site"] = index % config.sites
            node.start_busy_threads(config.load)
        self.balancers = [
            LoadBalancer(config, host, index % config.sites, self.nodes)
            for index, host in enumerate(hosts)
        ]
        self.request_counter = count()
        self.pending_requests, self.served_requests = Counter[int](), Counter[int]()
        self.active_samples, self.satisfied_samples = Counter[int](), Counter[int]()
        rng = bed.create_rng("polls")
        if config.scheme != "rigid":
            for balancer in self.balancers:
                env.process(balancer.monitor_load(rng.random() * config.poll))
        for client_index in range(config.clients):
            for site in [None] if config.traffic == "bursts" else range(config.sites):
                env.process(self.run_client(client_index, site))
        env.process(self.sample_guarantees())

    def run_client(self, client_index: int, fixed_site: int | None) -> Steps[None]:
        """Send requests to `fixed_site`, or to the current burst's site if that is None."""
        config = self.config
        early_site = {"high-first": 0, "low-first": config.sites - 1}.get(config.traffic)
        yield self.bed.env.timeout(0 if fixed_site in (None, early_site) else config.warmup)
        while True:
            site = (
                next(self.request_counter) // config.burst % config.sites
                if fixed_site is None
                else fixed_site
            )
            balancer = self.balancers[client_index % config.balancers * config.sites + site]
            self.pending_requests[site] += 1
            yield from self.bed.timed(balancer.forward_request())
            self.pending_requests[site] -= 1
            if self.bed.is_measuring:
                self.served_requests[site] += 1

    def sample_guarantees(self) -> Steps[None]:
        """Periodically record whether each site with pending requests has its guaranteed nodes."""
        yield self.bed.env.timeout(self.config.warmup)
        while True:
            yield self.bed.env.timeout(self.config.duration / _GUARANTEE_SAMPLE_COUNT)
            node_counts = self.count_nodes_by_site()
            for site in +self.pending_requests:
                self.active_samples[site] += 1
                if node_counts[site] >= self.config.guaranteed_nodes[site]:
                    self.satisfied_samples[site] += 1

    def count_nodes_by_site(self) -> Counter[int]:
        return Counter(node.memory["site"] for node in self.nodes)

    def get_metrics(self) -> dict[str, Any]:
        node_counts = self.count_nodes_by_site()
        sites = [
            {
                "operations_per_s": self.served_requests[site] * 1e9 / self.config.duration,
                "nodes": node_counts[site],
                "guarantee": guarantee,
                "guarantee_met": self.satisfied_samples[site] / self.active_samples[site]
                if self.active_samples[site]
                else None,
            }
            for site, guarantee in enumerate(self.config.guaranteed_nodes)
        ]
        return {"moves": sum(balancer.move_count for balancer in self.balancers), "sites": sites}
