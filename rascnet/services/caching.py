"""Strongly coherent caching of documents that depend on many objects in a database.

Each document has a version in the shared store of its application server, which the proxy reads on
every request. An update commits, increments the affected versions, and is then acknowledged.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import accumulate
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import pydantic
import simpy

from rascnet.errors import InputError
from rascnet.services.base import SERVICES, Model, Service, Testbed
from rascnet.services.hosts import Host, Steps
from rascnet.services.parameters import AccessMethod, HostCount, Nanoseconds, PositiveCount, Size
from rascnet.services.shared_state import SharedStore
from rascnet.specs import AnyCase, option
from rascnet.units import Fraction

_MAX_DEPENDENCIES = 10**7
Page = list[int]
"""A rendered document: the values of its objects. An update increments an object's value."""


@SERVICES.add("caching")
class Caching(Service):
    """Clients read documents and update objects. Roles: proxies, application servers, database."""

    argument: ClassVar[str] = "scheme"
    scheme: Annotated[Literal["no-cache", "invalidate-all", "dependency-lists"], AnyCase] = option(
        "dependency-lists", "Coherence scheme: no-cache, invalidate-all or dependency-lists"
    )
    access: AccessMethod = option("rdma", "Method by which proxies read versions: rdma or sockets")
    updates: Fraction = option(0.01, "Fraction of requests that update an object")
    collapse: bool = option(True, "Coalesce concurrent misses for the same page")
    clients: PositiveCount = option(64, "Number of clients, each with one outstanding request")
    proxies: HostCount = option(2, "Number of proxies; documents are partitioned among them")
    servers: HostCount = option(2, "Number of application servers")
    documents: int = option(1000, "Number of documents", ge=1, le=10**6)
    zipf: float = option(0.9, "Zipf exponent of document popularity; 0 is uniform", ge=0, le=10)
    objects: int = option(1000, "Number of objects in the database", ge=1, le=10**9)
    dependencies: int = option(3, "Number of objects that each document depends on", ge=1)
    size: Size = option("8KiB", "Size of a document")
    proxy_time: Nanoseconds = option("200us", "Proxy CPU time per request")
    page_time: Nanoseconds = option("10ms", "Application server CPU time per rendered page")
    query_time: Nanoseconds = option("1ms", "Database CPU time per query or update")

    @pydantic.model_validator(mode="after")
    def _check_dependencies(self) -> Self:
        if self.dependencies > self.objects:
            raise InputError(
                f"dependencies={self.dependencies} exceeds objects={self.objects}. "
                "Decrease dependencies or increase objects"
            )
        if self.dependencies * self.documents > _MAX_DEPENDENCIES:
            raise InputError(
                f"dependencies={self.dependencies} times documents={self.documents} exceeds the "
                f"maximum of {_MAX_DEPENDENCIES:,}. Decrease dependencies or documents"
            )
        return self

    def start(self, bed: Testbed) -> Model:
        return CachingModel(self, bed)


class CacheEntry(NamedTuple):
    version: int
    page: simpy.Event
    """An event that succeeds with the `Page` when the fetch completes."""


class CachingModel(Model):
    def __init__(self, config: Caching, bed: Testbed) -> None:
        self.config, self.bed = config, bed
        self.proxies, self.servers, [self.database] = bed.hosts(
            proxies=config.proxies, servers=config.servers, database=1
        )
        self.stores = [SharedStore(server, config.access) for server in self.servers]
        rng, documents = bed.create_rng("documents"), range(config.documents)
        self.cumulative_popularity = list(
            accumulate((rank + 1) ** -config.zipf for rank in documents)
        )
        self.dependencies = [
            rng.sample(range(config.objects), config.dependencies) for _ in documents
        ]
        self.dependents: defaultdict[int, list[int]] = defaultdict(list)
        for document in documents:
            for object_id in self.dependencies[document]:
                self.dependents[object_id].append(document)
        initial_page = bed.env.event().succeed([0] * config.dependencies)
        self.cache = [CacheEntry(0, initial_page)] * config.documents  # Initially warm.
        self.acknowledged_values: Counter[int] = Counter()
        self.counts: Counter[str] = Counter()
        for server in self.servers:
            server.start_busy_threads(config.load)
        for client_index in range(config.clients):
            bed.env.process(self.run_client(client_index))

    def run_client(self, client_index: int) -> Steps[None]:
        config, rng = self.config, self.bed.create_rng(f"client {client_index}")
        while True:
            if rng.random() < config.updates:
                yield from self.bed.timed(self.update_object(rng.randrange(config.objects)))
            else:
                [document] = rng.choices(
                    range(config.documents), cum_weights=self.cumulative_popularity
                )
                yield from self.bed.timed(self.read_and_check_staleness(document))

    def read_and_check_staleness(self, document: int) -> Steps[None]:
        """Read `document`, and count it as stale if it lacks a previously acknowledged update."""
        min_values = [
            self.acknowledged_values[object_id] for object_id in self.dependencies[document]
        ]
        page = yield from self.read_document(document)
        if any(value < minimum for value, minimum in zip(page, min_values, strict=True)):
            self.counts["stale"] += 1

    def read_document(self, document: int) -> Steps[Page]:
        proxy = self.proxies[document % len(self.proxies)]
        yield from proxy.run_on_cpu(self.config.proxy_time)
        if self.config.scheme == "no-cache":
            return (yield from self.fetch_page(proxy, document))
        # Read the version before the fetch, so that a concurrent update invalidates the entry.
        version = yield from self.get_version(proxy, document)
        entry = self.cache[document]
        is_hit = entry.version >= version
        if not is_hit:
            entry = CacheEntry(version, self.bed.env.process(self.fetch_page(proxy, document)))
        if self.config.collapse:
            self.cache[document] = entry
        page: Page = yield entry.page
        self.cache[document] = max(self.cache[document], entry, key=attrgetter("version"))
        if is_hit:
            self._count_event("hits")
        return page

    def get_version(self, proxy: Host, document: int) -> Steps[int]:
        store, key = self.locate_version(document)
        return store.get(proxy, key)

    def locate_version(self, document: int) -> tuple[SharedStore, Hashable]:
        """Return the store and key of the version of `document`, which may be server-wide."""
        store = self.stores[document % len(self.stores)]
        return store, document if self.config.scheme == "dependency-lists" else "all"

    def fetch_page(self, proxy: Host, document: int) -> Steps[Page]:
        server, database = self.servers[self.counts["fetches"] % len(self.servers)], self.database
        self.counts["fetches"] += 1

        def render_page() -> Steps[Page]:
            query = self.query_database(database.read_words(database, self.dependencies[document]))
            page: Page = yield from server.ask(database, query)
            yield from server.run_on_cpu(self.config.page_time)
            return page

        page = yield from proxy.ask(server, render_page(), reply_bytes=self.config.size)
        self._count_event("misses")
        return page

    def query_database(self, access: Steps[Any]) -> Steps[Any]:
        yield from self.database.run_on_cpu(self.config.query_time)
        return (yield from access)

    def update_object(self, object_id: int) -> Steps[None]:
        proxy, server = (tier[object_id % len(tier)] for tier in (self.proxies, self.servers))
        yield from proxy.run_on_cpu(self.config.proxy_time)
        value = yield from proxy.ask(server, self.commit_update(server, object_id))
        self.acknowledged_values[object_id] = max(self.acknowledged_values[object_id], value)
        self._count_event("updates")

    def commit_update(self, server: Host, object_id: int) -> Steps[int]:
        env, database = self.bed.env, self.database
        prior_value: int = yield from server.ask(
            database, self.query_database(database.fetch_and_add(database, object_id))
        )
        increments = (
            server.fetch_and_add(store.server, key)
            for store, key in self.list_affected_versions(object_id)
        )
        yield env.all_of([env.process(increment) for increment in increments])
        return prior_value + 1

    def list_affected_versions(self, object_id: int) -> list[tuple[SharedStore, Hashable]]:
        if self.config.scheme == "dependency-lists":
            return [self.locate_version(document) for document in self.dependents[object_id]]
        if self.config.scheme == "invalidate-all":
            return [(store, "all") for store in self.stores]
        return []

    def _count_event(self, name: str) -> None:
        if self.bed.is_measuring:
            self.counts[name] += 1

    def get_metrics(self) -> dict[str, Any]:
        return {key: self.counts[key] for key in ("hits", "misses", "updates", "stale")}
