"""Blocking sockets over TCP, and over three forms of the Sockets Direct Protocol (SDP)."""

from collections import deque
from typing import Annotated, Any, ClassVar, Literal

import simpy

from rascnet.services.base import SERVICES, Model, Service, Testbed
from rascnet.services.hosts import Host, Steps
from rascnet.services.parameters import Interval, Nanoseconds, PositiveCount, Size
from rascnet.specs import AnyCase, option
from rascnet.units import BitsPerSecond


@SERVICES.add("sockets")
class Sockets(Service):
    """A streaming or ping-pong benchmark on one connection. Roles: client, server."""

    argument: ClassVar[str] = "protocol"
    protocol: Annotated[Literal["tcp", "bsdp", "zsdp", "az-sdp"], AnyCase] = option(
        "az-sdp", "tcp; or SDP that is buffered (bsdp), zero-copy (zsdp) or asynchronous (az-sdp)"
    )
    test: Annotated[Literal["stream", "ping-pong"], AnyCase] = option(
        "stream", "stream, or ping-pong: each message is sent after the previous one is received"
    )
    size: Size = option("32KiB", "Size of a message")
    touch: bool = option(False, "The sender writes to its buffer after each send")
    window: PositiveCount = option(
        16, "Number of socket buffers, or of outstanding az-sdp messages"
    )
    buffer: Size = option("8KiB", "Size of one socket buffer")
    call: Nanoseconds = option("300ns", "CPU time per bsdp send or receive call")
    copy_rate: BitsPerSecond = option("700MB/s", "Rate at which a core copies memory")
    post: Nanoseconds = option("1us", "CPU time to post a work request or to process a completion")
    protect: Nanoseconds = option("1.5us", "CPU time to protect, or to unprotect, a buffer's pages")
    fault: Nanoseconds = option("8us", "CPU time to handle a page fault")
    warmup: Nanoseconds = option("2ms", "Simulated time before measurement starts")
    duration: Interval = option("20ms", "Length of the measurement interval")

    def start(self, bed: Testbed) -> Model:
        return SocketsModel(self, bed)


class Channel:
    """One direction of a connection."""

    def __init__(self, config: Sockets, sender: Host, receiver: Host) -> None:
        self.config, self.sender, self.receiver, self.env = config, sender, receiver, sender.env
        self.in_flight = simpy.Store(self.env)
        """FIFO of sent messages: (arrival event, segment size or read-completion event)."""

    def send_message(self, size_bytes: int) -> Steps[None]:
        raise NotImplementedError

    def receive_message(self, size_bytes: int) -> Steps[None]:
        raise NotImplementedError

    def write_send_buffer(self) -> Steps[None]:
        """Model an application write to the most recently sent buffer."""
        yield from ()


class BufferedChannel(Channel):
    """TCP and BSDP: both ends copy. Each segment uses a credit; sends coalesce without one."""

    def __init__(self, config: Sockets, sender: Host, receiver: Host) -> None:
        super().__init__(config, sender, receiver)
        is_tcp = config.protocol == "tcp"
        self.call_ns = config.tcp_call if is_tcp else config.call
        self.ns_per_byte = 8e9 / (config.tcp_rate if is_tcp else config.copy_rate)
        self.credits = simpy.Container(self.env, init=config.window)
        self.unsent = simpy.Container(self.env, capacity=config.window * config.buffer)
        self.unread_bytes = 0
        self.env.process(self._transmit_segments())

    def send_message(self, size_bytes: int) -> Steps[None]:
        for offset_bytes in range(0, size_bytes, self.config.buffer):
            chunk_bytes = min(size_bytes - offset_bytes, self.config.buffer)
            yield from self.sender.run_on_cpu(
                chunk_bytes * self.ns_per_byte + (0 if offset_bytes else self.call_ns)
            )
            yield self.unsent.put(chunk_bytes)

    def _transmit_segments(self) -> Steps[None]:
        while True:
            yield self.credits.get(1)
            yield self.unsent.get(1)
            if extra_bytes := int(min(self.unsent.level, self.config.buffer - 1)):
                yield self.unsent.get(extra_bytes)
            yield from self.sender.run_on_cpu(self.config.post)
            self.in_flight.put(
                (self.sender.send_message(self.receiver, 1 + extra_bytes, "data"), 1 + extra_bytes)
            )

    def receive_message(self, size_bytes: int) -> Steps[None]:
        work_ns = self.call_ns
        while size_bytes:
            if not self.unread_bytes:
                arrival, self.unread_bytes = yield self.in_flight.get()
                yield arrival
                work_ns += self.config.post
            chunk_bytes = min(size_bytes, self.unread_bytes)
            yield from self.receiver.run_on_cpu(work_ns + chunk_bytes * self.ns_per_byte)
            size_bytes -= chunk_bytes
            self.unread_bytes -= chunk_bytes
            work_ns = 0
            if not self.unread_bytes:
                self.env.process(self._return_credit())

    def _return_credit(self) -> Steps[None]:
        yield self.receiver.send_message(self.sender, name="credit")
        yield self.credits.put(1)


class ZeroCopyChannel(Channel):
    """ZSDP: the sender advertises its buffer and blocks until the receiver's RDMA read ends."""

    def send_message(self, size_bytes: int) -> Steps[None]:
        yield from self.sender.run_on_cpu(self.config.post)
        yield from self._advertise_and_wait(self.config.post)

    def _advertise_and_wait(self, completion_ns: float) -> Steps[None]:
        read_done = self.env.event()
        self.in_flight.put((self.sender.send_message(self.receiver, name="advert"), read_done))
        yield read_done
        yield self.receiver.send_message(self.sender, name="acknowledgement")
        yield from self.sender.run_on_cpu(completion_ns)

    def receive_message(self, size_bytes: int) -> Steps[None]:
        advertisement, read_done = yield self.in_flight.get()
        yield advertisement
        yield from self.receiver.run_on_cpu(self.config.post)
        yield from self.receiver.read(self.sender, "buffer", size_bytes)
        yield from self.receiver.run_on_cpu(self.config.post)
        read_done.succeed()


class AsynchronousZeroCopyChannel(ZeroCopyChannel):
    """AZ-SDP: a send write-protects its buffer and returns. An early write faults and blocks."""

    def __init__(self, config: Sockets, sender: Host, receiver: Host) -> None:
        super().__init__(config, sender, receiver)
        self.pending_sends: deque[simpy.Process] = deque()

    def send_message(self, size_bytes: int) -> Steps[None]:
        if len(self.pending_sends) == self.config.window:
            yield self.pending_sends.popleft()
        work_ns = self.config.post + self.config.protect
        yield from self.sender.run_on_cpu(work_ns)
        self.pending_sends.append(self.env.process(self._advertise_and_wait(work_ns)))

    def write_send_buffer(self) -> Steps[None]:
        if self.pending_sends[-1].is_alive:
            yield from self.sender.run_on_cpu(self.config.fault)
            yield self.pending_sends[-1]


CHANNELS = {
    "tcp": BufferedChannel,
    "bsdp": BufferedChannel,
    "zsdp": ZeroCopyChannel,
    "az-sdp": AsynchronousZeroCopyChannel,
}


class SocketsModel(Model):
    """Measures each message from the start of its send call to the end of its receive call."""

    def __init__(self, config: Sockets, bed: Testbed) -> None:
        self.config, self.bed = config, bed
        [client], [server] = bed.hosts(client=1, server=1)
        server.start_busy_threads(config.load)
        forward = CHANNELS[config.protocol](config, client, server)
        reverse = CHANNELS[config.protocol](config, server, client)
        self.start_times_ns: deque[float] = deque()
        is_ping_pong = config.test == "ping-pong"
        bed.env.process(self.run_client(forward, reverse if is_ping_pong else None))
        bed.env.process(self.run_server(forward, reverse if is_ping_pong else None))

    def run_client(self, forward: Channel, reverse: Channel | None) -> Steps[None]:
        while True:
            yield from self.send_message(forward)
            if reverse:
                yield from self.receive_message(reverse)

    def run_server(self, forward: Channel, reverse: Channel | None) -> Steps[None]:
        while True:
            yield from self.receive_message(forward)
            if reverse:
                yield from self.send_message(reverse)

    def send_message(self, channel: Channel) -> Steps[None]:
        self.start_times_ns.append(self.bed.begin_operation())
        yield from channel.send_message(self.config.size)
        if self.config.touch:
            yield from channel.write_send_buffer()

    def receive_message(self, channel: Channel) -> Steps[None]:
        yield from channel.receive_message(self.config.size)
        self.bed.end_operation(self.start_times_ns.popleft())

    def get_metrics(self) -> dict[str, Any]:
        return {"megabytes_per_s": self.bed.operations_per_s * self.config.size / 1e6}
