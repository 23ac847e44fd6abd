"""The grammar of metrics, `[CLASS.][QUANTITY_]STATISTIC[@SELECTOR]`, and their column names."""

import itertools
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from rascnet.errors import InputError, add_error_context
from rascnet.units import parse_size


class Quantity(NamedTuple):
    title: str
    suffix: str = ""
    """The unit at the end of a column's name."""


QUANTITIES = {
    "fct": Quantity("FCT", "_ns"),
    "slowdown": Quantity("slowdown"),
    "latency": Quantity("latency", "_ns"),
    "read_latency": Quantity("read latency", "_ns"),
    "write_latency": Quantity("write latency", "_ns"),
    "queue": Quantity("queue", "_packets"),
    "paused": Quantity("pause time", "_ns"),
    "paused_fraction": Quantity("paused fraction"),
}
LINK_QUANTITIES = ("queue", "paused", "paused_fraction")
OPERATION_QUANTITIES = ("read_latency", "write_latency")
BUSIEST_LINK = "busiest"
MIN_TAIL_SAMPLES = 10
_EXTREMES = {"min": 0.0, "max": 100.0}
_STATISTIC = r"min|mean|max|p[0-9]{1,9}(?:\.[0-9]{1,9})?"
_METRIC = re.compile(
    r"(?:(?:classes\.)?(?P<class_name>.+?)\.)??"
    rf"(?:(?P<quantity>{'|'.join(QUANTITIES)})(?:_|_ns\.))?"
    rf"(?P<statistic>{_STATISTIC})(?:@(?P<selector>[^@]+?))?(?:_ns|_packets)?",
    re.IGNORECASE,
)
_MAX_METRIC_LENGTH = 1000


def parse_statistic(text: str) -> str:
    """Return the key of the statistic `text`: min, mean, max, p95, p97.5, or p999 for p99.9."""
    key = text.strip().lower()
    if not re.fullmatch(_STATISTIC, key):
        raise InputError(f'"{text}" is not min, mean, max or a percentile such as p95 or p99.9')
    if not key.startswith("p"):
        return key
    percent = _parse_percent(key)
    if percent > 100:
        raise InputError(f'"{text}" exceeds the maximum of p100')
    digits = f"{percent.normalize():f}"
    return "p" + (digits.replace(".", "") if digits.startswith("99.") else digits)


def _parse_percent(key: str) -> Decimal:
    return Decimal(re.sub(r"^99(\d+)$", r"99.\1", key[1:]))


def get_percent(statistic: str) -> float:
    """Return the rank, from 0 to 100, of the key `statistic`, which must not be `mean`."""
    return _EXTREMES[statistic] if statistic in _EXTREMES else float(_parse_percent(statistic))


def format_statistic(statistic: str) -> str:
    """Return the key `statistic` as a heading, such as p99.9 for p999."""
    return f"p{_parse_percent(statistic):f}" if statistic.startswith("p") else statistic


def count_required_samples(statistic: str) -> int:
    """Return the sample count at which `MIN_TAIL_SAMPLES` exceed `statistic`, or else 0."""
    if not statistic.startswith("p") or (percent := _parse_percent(statistic)) == 100:
        return 0
    return int((100 * MIN_TAIL_SAMPLES / (100 - percent)).to_integral_value("ROUND_CEILING"))


def is_undersampled(statistic: str, sample_count: int) -> bool:
    return sample_count < count_required_samples(statistic)


class MetricName(NamedTuple):
    statistic: str
    """A key from `parse_statistic`."""
    quantity: str = "fct"
    """A key of `QUANTITIES`."""
    class_name: str | None = None
    selector: str | None = None
    """A range of flow sizes, LOW..HIGH. For `LINK_QUANTITIES`, SRC-DST or `BUSIEST_LINK`."""

    @property
    def column(self) -> str:
        """The metric's column in results.csv."""
        return self._format_column(self.statistic) + QUANTITIES[self.quantity].suffix

    @property
    def lower_bound_column(self) -> str:
        return self._format_column(f"at_least_{self.statistic}") + QUANTITIES[self.quantity].suffix

    @property
    def sample_count_column(self) -> str:
        return self._format_column("samples")

    @property
    def is_time(self) -> bool:
        """Whether the values are in nanoseconds."""
        return QUANTITIES[self.quantity].suffix == "_ns"

    @property
    def unit(self) -> str:
        """The suffix of a printed value that is not a time: p for packets, or nothing."""
        return "p" if self.quantity == "queue" else ""

    @property
    def title(self) -> str:
        """A heading such as `bulk slowdown p99.9 @..100kB`."""
        parts = self.class_name, QUANTITIES[self.quantity].title, format_statistic(self.statistic)
        return " ".join(filter(None, (*parts, self.selector and f"@{self.selector}")))

    @property
    def size_range_bytes(self) -> tuple[int | None, int | None]:
        """The exclusive minimum and the inclusive maximum of the sizes of the selected flows."""
        low, _, high = (self.selector or "").partition("..")
        return parse_size(low) if low else None, parse_size(high) if high else None

    def _format_column(self, key: str) -> str:
        prefix = "" if self.class_name is None else f"classes.{self.class_name}."
        selector = f"@{self.selector}" if self.selector else ""
        return f"{prefix}{self.quantity}_{key}{selector}"


def is_metric_name(text: str) -> bool:
    """Return True if `text` has the form of a metric. Its values may still be invalid."""
    return len(text) <= _MAX_METRIC_LENGTH and _METRIC.fullmatch(text.strip()) is not None


def parse_metric(text: str | MetricName) -> MetricName:
    """Return the one metric that `text` names. Every `MetricName.column` is valid input."""
    if isinstance(text, MetricName):
        return text
    first, *others = parse_metrics([text])
    if others:
        raise InputError(f'"{text}" has {1 + len(others)} size bins. Specify one, as in @1kB..1MB')
    return first


def parse_metrics(texts: Iterable[str]) -> list[MetricName]:
    """Return the distinct metrics in `texts`. A selector such as `..1kB..1MB..` has one per bin."""
    return list(dict.fromkeys(metric for text in texts for metric in _parse_bins(text)))


def include_client_classes(
    metrics: Iterable[MetricName], summary: Mapping[str, Any]
) -> list[MetricName]:
    """Return `metrics`, in which a plain statistic also covers each client class of `summary`."""
    classes = summary.get("classes", {})
    client_classes = [name for name, each in classes.items() if "clients" in each]
    expanded = []
    for metric in metrics:
        if client_classes and metric == MetricName(metric.statistic):
            expanded += [MetricName(metric.statistic, "latency", name) for name in client_classes]
            if not summary.get("flows"):
                continue
        expanded.append(metric)
    return list(dict.fromkeys(expanded))


def _parse_bins(text: str) -> list[MetricName]:
    match = is_metric_name(text) and _METRIC.fullmatch(text.strip())
    if not match:
        raise InputError(
            f'"{text}" is not of the form [CLASS.][QUANTITY_]STATISTIC[@SIZE..SIZE], such as p95 '
            f"or slowdown_p99.9@..100kB. The quantities are {', '.join(QUANTITIES)}"
        )
    class_name, quantity = match["class_name"], (match["quantity"] or "fct").lower()
    if class_name is not None and quantity == "fct":
        quantity = "latency"
    with add_error_context(f'"{text}"'):
        metric = MetricName(parse_statistic(match["statistic"]), quantity, class_name)
        if class_name is not None and quantity in LINK_QUANTITIES:
            raise InputError(f"{quantity} is measured per link. Remove the class {class_name}")
        if not match["selector"]:
            return [metric]
        selectors = _split_selector(match["selector"].replace(" ", ""), quantity)
    return [metric._replace(selector=selector) for selector in selectors]


def _split_selector(selector: str, quantity: str) -> list[str]:
    if quantity in LINK_QUANTITIES:
        if not re.fullmatch(rf"{BUSIEST_LINK}|.+-.+", selector):
            raise InputError(f"@{selector} is neither a link, such as @3-5, nor @{BUSIEST_LINK}")
        return [selector]
    edges = selector.split("..")
    if len(edges) < 2 or not any(edges) or not all(edges[1:-1]):
        raise InputError(f"@{selector} is not a range of sizes, such as @..100kB or @1kB..1MB")
    if any(low >= high for low, high in itertools.pairwise(map(parse_size, filter(None, edges)))):
        raise InputError(f"the sizes in @{selector} must increase")
    return [f"{low}..{high}" for low, high in itertools.pairwise(edges)]
