"""The options that determine a run's results, validated but kept in the user's notation."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import pydantic

from rascnet.engine.settings import (
    DEFAULT_QUEUE_BYTES,
    MAX_VC_BUFFER_BYTES,
    MAX_VCS,
    CreditSettings,
    Switching,
)
from rascnet.errors import InputError, add_error_context
from rascnet.metrics.names import parse_metrics
from rascnet.scenario.hardware import AUTO, ProfileOptions
from rascnet.scenario.options import make_spec_rewriter, rewrite_path_option
from rascnet.specs import AnyCase, option
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.model import MAX_LATENCY_PS, LinkDefaults
from rascnet.units import MAX_TIME_PS, parse_fraction, parse_rate, parse_size, parse_time
from rascnet.workload.base import WORKLOADS

MAX_MTU_BYTES = (1 << 16) - 1
MIN_MTU_BYTES = 64
MAX_THREADS = 256
_MAX_NODE_DELAY_PS = 10**12
MAX_LOSS_PROBABILITY = 0.5


def _create_syntax_validator(parse: Callable[[str], object]) -> pydantic.BeforeValidator:
    def validate_syntax(value: object) -> str:
        parse(str(value))
        return str(value)

    return pydantic.BeforeValidator(validate_syntax)


def _convert_to_list(value: object) -> object:
    values = [value] if isinstance(value, str | Path) else value
    return [str(each) for each in values] if isinstance(values, list | tuple) else value


def _parse_threads(value: object) -> str:
    text = str(value).strip().lower()
    if text != "auto" and not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise InputError(f'"{value}" is neither auto nor an integer between 1 and {MAX_THREADS}')
    return text


Threads = Annotated[str, pydantic.BeforeValidator(_parse_threads)]
Time = Annotated[str, _create_syntax_validator(parse_time)]
Size = Annotated[str, _create_syntax_validator(parse_size)]
StringList = Annotated[tuple[str, ...], pydantic.BeforeValidator(_convert_to_list)]


class Scenario(ProfileOptions):
    path_rewriters: ClassVar = {
        "topology": make_spec_rewriter(TOPOLOGIES),
        "workload": make_spec_rewriter(WORKLOADS),
        "plugin": rewrite_path_option,
    }

    topology: str = option("torus:8x8x8", "Topology spec, preset or file")
    stack: str = option("rasc-net", "ROUTING/TRANSPORT[:KEY=VALUE,...], or a stack's name")
    workload: StringList = option(
        "permutation:load=0.5,size=10MB",
        "Workload spec or file. Repeat to mix workloads",
        min_length=1,
    )
    hardware: str = option(
        AUTO,
        "Profile of link, switch and NIC parameters, which explicit options override. "
        "auto is none, unless a topology preset names one",
    )
    link: Annotated[str, _create_syntax_validator(parse_rate)] = option(
        "10Gbps", "Rate of links for which the topology specifies none"
    )
    latency: Time = option("100ns", "Latency of links for which the topology specifies none")
    queue: Annotated[str, pydantic.BeforeValidator(str)] | None = option(
        None, "Queue size per port, or unlimited. By default 256KiB, or less for a trimming stack"
    )
    mtu: Size = option("1500B", "Maximum packet size, including the header")
    header: Size = option("40B", "Header size of each data packet")
    seed: int = option(
        1, "Random seed. The flows do not depend on the stack", ge=0, le=(1 << 63) - 1
    )
    until: Time | None = option(None, "Stop at this simulated time")
    warmup: Time = option("0s", "Exclude flows that start before this time from the summary")
    measure: Time | None = option(None, "Length of the measuring window after the warm-up")
    engine: Annotated[Literal["packet", "fluid"], AnyCase] = option(
        "packet", "packet, or fluid: flow-level max-min rates, for screening"
    )
    fairness: Annotated[Literal["flow", "class"], AnyCase] = option(
        "flow", "Unit of weighted link sharing: flow, or class (one tenant per class)"
    )
    scheduler: str = option(
        "fifo", "Queue discipline within a traffic class: fifo, srpt, or a plug-in's"
    )
    switching: Annotated[Literal["store-and-forward", "cut-through"], AnyCase] = option(
        "store-and-forward", "store-and-forward, or cut-through: forward once the head has arrived"
    )
    switch_latency: Time = option("0ns", "Latency of each node that forwards a packet")
    nic_latency: Time = option("0ns", "Latency added once at the sender and once at the receiver")
    credits: bool | None = option(
        None, "Input queues with virtual channels and credit-based flow control. Off by default"
    )
    vcs: int | None = option(
        None,
        "Virtual channels per port. By default, as many as deadlock freedom needs",
        ge=1,
        le=MAX_VCS,
    )
    vc_buffer: Annotated[str, pydantic.BeforeValidator(str)] | None = option(
        None, "Buffer size of each virtual channel. By default, it covers the credit loop"
    )
    credit_delay: Time | None = option(
        None, "Time from a packet's head leaving to its credit upstream. By default, the latency"
    )
    vc_allocation: Time = option("0ns", "Idle time of a virtual channel between two packets")
    pfc: bool | None = option(
        None,
        "Enable PFC, with `queue` as the XOFF threshold. On by default for RDMA transports",
    )
    pfc_headroom: Size | None = option(
        None, "PFC headroom per ingress link. By default, enough to prevent drops"
    )
    buffer: Size | None = option(
        None, "Size of a buffer shared by all ports of a node. Replaces `queue`"
    )
    alpha: float = option(
        1, "Dynamic threshold: a port's limit as a multiple of the free buffer", gt=0, le=1e6
    )
    loss: Annotated[str, _create_syntax_validator(parse_fraction)] | None = option(
        None, "Packet loss probability per link, such as 0.1%"
    )
    fail: StringList = option(
        (),
        "link:A-B, node:N or random:SHARE, with at=, repair=, rate=, delay= or loss=. May repeat",
    )
    plugin: StringList = option(
        (), "Python file that is executed to register custom schemes. May repeat"
    )
    trace: str | None = option(
        None, "flow=ID or flow=slowest: record that flow's packets and state"
    )
    sample: Time | None = option(None, "Record queue depths and flow rates at this interval")
    statistic: Annotated[StringList, pydantic.Field(exclude=True)] = option(
        (), "Also report this metric, such as p95, slowdown_p99@..100kB or queue_p99. May repeat"
    )
    threads: Annotated[Threads, pydantic.Field(exclude=True)] = option(
        "auto", "Threads for one run, or auto. It changes no result"
    )
    debug: Annotated[bool, pydantic.Field(exclude=True)] = option(
        False, "Run plug-in hooks as plain Python, with all checks on. It changes no result"
    )

    @pydantic.model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not MIN_MTU_BYTES <= self.mtu_bytes <= MAX_MTU_BYTES:
            raise InputError(
                f"{self.mtu} is not between {MIN_MTU_BYTES}B and {MAX_MTU_BYTES}B", option="mtu"
            )
        if self.header_bytes >= self.mtu_bytes:
            raise InputError(f"{self.header} must be smaller than mtu={self.mtu}", option="header")
        if self.link_defaults.latency_ps > MAX_LATENCY_PS:
            raise InputError(f"{self.latency} exceeds the maximum of 100s", option="latency")
        with add_error_context("queue"):
            if self.queue_bytes is not None and self.queue_bytes < self.mtu_bytes:
                raise InputError(
                    f"{self.queue} is smaller than mtu={self.mtu}. Increase queue or decrease mtu. "
                    "For a size in packets, use a form such as 100p"
                )
        if parse_fraction(self.loss or 0) > MAX_LOSS_PROBABILITY:
            raise InputError(
                f"{self.loss} exceeds the maximum of {MAX_LOSS_PROBABILITY:.0%}", option="loss"
            )
        if self.buffer and parse_size(self.buffer) < self.mtu_bytes:
            raise InputError(
                f"{self.buffer} is smaller than mtu={self.mtu}. Increase buffer", option="buffer"
            )
        if self.window_ps[0] > self.until_ps:
            raise InputError(
                f"{self.warmup} is later than until={self.until}. Decrease warmup", option="warmup"
            )
        if self.sample and not self.sample_ps:
            raise InputError(
                f"{self.sample} must be a positive interval, such as 10us", option="sample"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_switches(self) -> Self:
        for name in ("switch_latency", "nic_latency", "credit_delay", "vc_allocation"):
            if parse_time(value := getattr(self, name) or 0) > _MAX_NODE_DELAY_PS:
                raise InputError(f"{value} exceeds the maximum of 1s", option=name)
        with add_error_context("vc_buffer"):
            if (
                self.vc_buffer
                and not 1 <= parse_size(self.vc_buffer, self.mtu_bytes) <= MAX_VC_BUFFER_BYTES
            ):
                raise InputError(f"{self.vc_buffer} is not between 1B and 1GiB")
        for name in ("pfc", "buffer"):
            if self.credits and getattr(self, name):
                raise InputError(
                    f"cannot be combined with credits, which replace it. Remove {name} or credits",
                    option=name,
                )
        return self

    @pydantic.model_validator(mode="after")
    def _check_statistics(self) -> Self:
        with add_error_context("statistic"):
            for metric in parse_metrics(self.statistic):
                if metric.quantity == "queue" and not (self.sample and self.engine == "packet"):
                    raise InputError(
                        f"{metric.title} needs the packet engine and --sample, such as 1us"
                    )
        return self

    @property
    def switching_settings(self) -> Switching:
        latencies_ps = parse_time(self.switch_latency), parse_time(self.nic_latency)
        return Switching(self.switching == "cut-through", *latencies_ps)

    @property
    def max_node_latency_ps(self) -> int:
        """An upper bound on the latency that switches and NICs add to a path, per link."""
        return max(parse_time(self.switch_latency), 2 * parse_time(self.nic_latency))

    @property
    def credit_settings(self) -> CreditSettings | None:
        if not self.credits:
            return None
        return CreditSettings(
            vc_count=self.vcs,
            buffer_bytes=parse_size(self.vc_buffer, self.mtu_bytes) if self.vc_buffer else None,
            delay_ps=parse_time(self.credit_delay) if self.credit_delay else None,
            allocation_ps=parse_time(self.vc_allocation),
        )

    @property
    def link_defaults(self) -> LinkDefaults:
        return LinkDefaults(parse_rate(self.link), parse_time(self.latency))

    @property
    def mtu_bytes(self) -> int:
        return parse_size(self.mtu)

    @property
    def header_bytes(self) -> int:
        return parse_size(self.header)

    @property
    def payload_bytes(self) -> int:
        return self.mtu_bytes - self.header_bytes

    @property
    def queue_bytes(self) -> int | None:
        """The queue size, or None if unlimited. If `queue` is unset, a stack may override it."""
        if self.queue is None:
            return DEFAULT_QUEUE_BYTES
        return None if self.queue.lower() == "unlimited" else parse_size(self.queue, self.mtu_bytes)

    @property
    def thread_count(self) -> int | None:
        if self.debug:  # Python hooks hold the GIL, and pdb needs the main thread.
            return 1
        return None if self.threads == "auto" else int(self.threads)

    @property
    def until_ps(self) -> int:
        return parse_time(self.until) if self.until else MAX_TIME_PS

    @property
    def sample_ps(self) -> int:
        return parse_time(self.sample or 0)

    @property
    def window_ps(self) -> tuple[int, int]:
        """The measuring window: the half-open interval of the start times of measured flows."""
        start_ps = parse_time(self.warmup)
        return start_ps, start_ps + (parse_time(self.measure) if self.measure else MAX_TIME_PS + 1)
