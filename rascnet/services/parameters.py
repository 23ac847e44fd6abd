"""Parameter types of the services, and the host parameters that all services share."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rascnet.errors import InputError
from rascnet.specs import AnyCase, Scheme, option
from rascnet.units import BitsPerSecond, Bytes, parse_time

MAX_THREADS = 10_000
MAX_HOSTS = 10_000
_MAX_TIME_NS = 10**12


def _parse_time_ns(text: object) -> float:
    time_ns = parse_time(text) / 1000
    if time_ns > _MAX_TIME_NS:
        raise InputError(f'"{text}" exceeds the maximum of 1,000 s. Specify a shorter time')
    return time_ns


def _parse_interval_ns(text: object) -> float:
    if (time_ns := _parse_time_ns(text)) < 1000:
        raise InputError(f'"{text}" is below the minimum of 1us. Specify a longer time')
    return time_ns


Nanoseconds = Annotated[float, BeforeValidator(_parse_time_ns)]
Interval = Annotated[float, BeforeValidator(_parse_interval_ns)]
Size = Annotated[Bytes, Field(ge=1, le=1 << 30)]
PositiveCount = Annotated[int, Field(ge=1, le=MAX_THREADS)]
HostCount = Annotated[int, Field(ge=1, le=MAX_HOSTS)]
AccessMethod = Annotated[Literal["rdma", "sockets"], AnyCase]


class HostParameters(Scheme):
    cores: PositiveCount = option(2, "CPU cores per host")
    quantum: Interval = option("1ms", "Time slice of the round-robin CPU scheduler")
    wake_first: bool = option(False, "Put threads woken by a socket at the head of the run queue")
    tcp_call: Nanoseconds = option("8us", "CPU time per send or receive call on a TCP socket")
    tcp_rate: BitsPerSecond = option(
        "300MB/s", "Rate at which a core copies and processes TCP data"
    )

    def get_socket_cpu_ns(self, size_bytes: int) -> float:
        return self.tcp_call + size_bytes * 8e9 / self.tcp_rate
