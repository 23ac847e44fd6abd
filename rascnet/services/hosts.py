"""Hosts with CPU cores and memory, which communicate by sockets or by RDMA.

A two-sided (socket) exchange queues for the remote CPU. A one-sided (RDMA) operation is executed by
the remote NIC. Both send their messages over the fabric.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import simpy

from rascnet.services.parameters import HostParameters

if TYPE_CHECKING:
    from rascnet.cosim.fabric import Fabric

T = TypeVar("T")
Steps = Generator[simpy.Event, Any, T]
"""A SimPy subroutine. `yield from` runs it and evaluates to its result, of type `T`."""
CONTROL_BYTES = 24
"""The payload of a request, an acknowledgement or an atomic operation."""
_BLOCKING_TIMEOUT_NS = 0.001
"""A thread that requests no more CPU time within this timeout is treated as blocked."""


class Host:
    def __init__(self, fabric: "Fabric", name: Any, parameters: HostParameters) -> None:
        self.fabric, self.env, self.name, self.parameters = fabric, fabric.env, name, parameters
        self.memory: defaultdict[Hashable, Any] = defaultdict(int)
        """Words by key. The word "requests" counts the socket requests in progress at this host."""
        self._idle_core_count = parameters.cores
        self._run_queue: deque[simpy.Event] = deque()
        self._remaining_quantum_ns: dict[object, float] = {}

    def run_on_cpu(self, work_ns: float, *, has_priority: bool = False) -> Steps[None]:
        """Consume `work_ns` of CPU time in the calling thread, under round-robin scheduling.

        A thread keeps its core until it blocks or its quantum expires. With `has_priority`, it
        initially joins the head of the run queue.
        """
        thread = self.env.active_process
        while work_ns > 0:
            remaining_ns = self._remaining_quantum_ns.pop(thread, 0)
            if not remaining_ns:
                remaining_ns = yield from self._acquire_core(has_priority)
            slice_ns = min(work_ns, remaining_ns)
            yield self.env.timeout(slice_ns)
            work_ns, has_priority = work_ns - slice_ns, False
            if remaining_ns > slice_ns and self._run_queue:
                self._remaining_quantum_ns[thread] = remaining_ns - slice_ns
                timeout = self.env.timeout(_BLOCKING_TIMEOUT_NS, thread)
                timeout.callbacks.append(self._release_core_if_blocked)
            else:
                self._release_core()

    def _acquire_core(self, has_priority: bool) -> Steps[float]:
        if self._idle_core_count:
            self._idle_core_count -= 1
        else:
            core_granted = self.env.event()
            self._run_queue.insert(0 if has_priority else len(self._run_queue), core_granted)
            yield core_granted
        return self.parameters.quantum

    def _release_core_if_blocked(self, timeout: simpy.Event) -> None:
        if self._remaining_quantum_ns.pop(timeout.value, 0):
            self._release_core()

    def _release_core(self) -> None:
        if self._run_queue:
            self._run_queue.popleft().succeed()
        else:
            self._idle_core_count += 1

    def start_busy_threads(self, thread_count: int) -> None:
        """Start `thread_count` CPU-bound threads, with start times staggered by core."""

        def run_busy_loop(core_index: int) -> Steps[None]:
            yield self.env.timeout(self.parameters.quantum * core_index / self.parameters.cores)
            yield from self.run_on_cpu(float("inf"))

        for thread in range(thread_count):
            self.env.process(run_busy_loop(thread % self.parameters.cores))

    def send_message(
        self, destination: "Host", size_bytes: int = CONTROL_BYTES, name: str = "send"
    ) -> simpy.Event:
        """Send `size_bytes` to `destination` in class `name`, and return the arrival event."""
        return self.fabric.transfer(self.name, destination.name, size_bytes, name=name)

    def ask(
        self,
        server: "Host",
        handler: Steps[T],
        request_bytes: int = CONTROL_BYTES,
        reply_bytes: int = CONTROL_BYTES,
    ) -> Steps[T]:
        """Send a request over a TCP socket, run `handler` on `server`, and return its result."""
        request_ns, reply_ns = map(self.parameters.get_socket_cpu_ns, (request_bytes, reply_bytes))
        has_priority = self.parameters.wake_first
        yield from self.run_on_cpu(request_ns, has_priority=has_priority)
        yield self.send_message(server, request_bytes, "socket")
        server.memory["requests"] += 1
        yield from server.run_on_cpu(request_ns + reply_ns, has_priority=has_priority)
        value = yield from handler
        server.memory["requests"] -= 1
        yield server.send_message(self, reply_bytes, "socket")
        yield from self.run_on_cpu(reply_ns, has_priority=has_priority)
        return value

    def read(self, target: "Host", key: Hashable, size_bytes: int = CONTROL_BYTES) -> Steps[Any]:
        return self._run_one_sided_operation(
            target, lambda: target.memory[key], reply_bytes=size_bytes
        )

    def read_words(self, target: "Host", keys: Sequence[Hashable]) -> Steps[list[Any]]:
        """Return the values of `keys` in the memory of `target`, using a single RDMA read."""
        return self._run_one_sided_operation(target, lambda: [target.memory[key] for key in keys])

    def write(
        self, target: "Host", key: Hashable, value: Any, size_bytes: int = CONTROL_BYTES
    ) -> Steps[None]:
        return self._run_one_sided_operation(
            target, lambda: target.memory.update({key: value}), size_bytes
        )

    def compare_and_swap(self, target: "Host", key: Hashable, old: int, new: int) -> Steps[int]:
        """Atomically set `key` on `target` to `new` if it equals `old`. Return the prior value."""
        return self._run_atomic_operation(target, key, lambda prior: new if prior == old else prior)

    def fetch_and_add(self, target: "Host", key: Hashable, amount: int = 1) -> Steps[int]:
        """Atomically add `amount` to `key` on `target`. Return the prior value."""
        return self._run_atomic_operation(target, key, lambda prior: prior + amount)

    def _run_atomic_operation(
        self, target: "Host", key: Hashable, update: Callable[[int], int]
    ) -> Steps[int]:
        def update_word() -> int:
            prior: int = target.memory[key]
            target.memory[key] = update(prior)
            return prior

        return self._run_one_sided_operation(target, update_word)

    def _run_one_sided_operation(
        self,
        target: "Host",
        access: Callable[[], T],
        request_bytes: int = CONTROL_BYTES,
        reply_bytes: int = CONTROL_BYTES,
    ) -> Steps[T]:
        """Call `access` on arrival at `target`, and return its result. Local access is instant."""
        if target is self:
            return access()
        yield self.send_message(target, request_bytes, "rdma")
        value = access()
        yield target.send_message(self, reply_bytes, "rdma")
        return value
