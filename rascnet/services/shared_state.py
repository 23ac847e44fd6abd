"""Soft shared state: a key-value store in one host's memory, with no consistency protocol."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

from rascnet.services.base import SERVICES, Model, Service, Testbed
from rascnet.services.hosts import CONTROL_BYTES, Host, Steps
from rascnet.services.parameters import AccessMethod, HostCount, Interval, Nanoseconds, Size
from rascnet.specs import option
from rascnet.units import Fraction


@dataclass(frozen=True)
class SharedStore:
    server: Host
    access: AccessMethod = "rdma"
    size_bytes: int = CONTROL_BYTES

    def get(self, client: Host, key: Hashable) -> Steps[Any]:
        if self.access == "rdma" or client is self.server:
            return client.read(self.server, key, self.size_bytes)
        return client.ask(self.server, self.get(self.server, key), reply_bytes=self.size_bytes)

    def put(self, client: Host, key: Hashable, value: Any) -> Steps[None]:
        if self.access == "rdma" or client is self.server:
            return client.write(self.server, key, value, self.size_bytes)
        return client.ask(
            self.server, self.put(self.server, key, value), request_bytes=self.size_bytes
        )


@SERVICES.add("shared-state")
class SharedState(Service):
    """Closed-loop clients get and put a value in a server's memory. Roles: server, clients."""

    argument: ClassVar[str] = "access"
    access: AccessMethod = option("rdma", "Access method: rdma or sockets")
    size: Size = option("64B", "Size of the shared value")
    clients: HostCount = option(1, "Number of clients")
    puts: Fraction = option(0, "Fraction of operations that are puts")
    warmup: Nanoseconds = option("10ms", "Simulated time before measurement starts")
    duration: Interval = option("200ms", "Length of the measurement interval")

    def start(self, bed: Testbed) -> Model:
        return SharedStateModel(self, bed)


class SharedStateModel(Model):
    def __init__(self, config: SharedState, bed: Testbed) -> None:
        self.config, self.bed = config, bed
        [server], clients = bed.hosts(server=1, clients=config.clients)
        self.store = SharedStore(server, config.access, config.size)
        server.start_busy_threads(config.load)
        for client_index, client in enumerate(clients):
            bed.env.process(self.run_client(client, client_index))

    def run_client(self, host: Host, client_index: int) -> Steps[None]:
        rng = self.bed.create_rng(f"client {client_index}")
        while True:
            if rng.random() < self.config.puts:
                yield from self.bed.timed(self.store.put(host, "value", client_index))
            else:
                yield from self.bed.timed(self.store.get(host, "value"))

    def get_metrics(self) -> dict[str, Any]:
        return {"megabytes_per_s": self.bed.operations_per_s * self.config.size / 1e6}
