"""The layout of `--help`: the topic of each option, and the name of its value type."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

_PARAMETERS_BY_TOPIC = {
    "Study": "vary seeds precision max_seeds baseline label find require latency_factor points "
    "jobs cluster",
    "Pooling": "resource acceptance steps stall",
    "Fabric": "topology hardware link latency mtu header switching switch_latency nic_latency",
    "Protocols and traffic": "stack workload fairness scheduler",
    "Buffers and flow control": "queue buffer alpha pfc pfc_headroom credits vcs vc_buffer "
    "credit_delay vc_allocation",
    "Faults": "loss fail",
    "Simulation": "engine seed until plugin debug threads",
    "Measurement": "warmup measure sample trace statistic",
    "Placement": "resources requests rank_demand load_capacity policy pool remote pool_size price "
    "power plan failures migration replicate reliability front at_s simulate wire timeline",
    "Output": "out force no_plot as_json",
}
_TOPICS = {name: topic for topic, names in _PARAMETERS_BY_TOPIC.items() for name in names.split()}
_DEFAULT_TOPIC = "Other options"
_EXAMPLES_BY_TYPE = {"RATE": "1Gbps", "TIME": "1us", "SIZE": "1kB", "FRACTION": "1%"}
_STRING_TYPES = {
    "hardware": "NAME",
    "scheduler": "NAME",
    "queue": "SIZE",
    "vc_buffer": "SIZE",
    "threads": "N",
    "trace": "flow=ID",
    "statistic": "METRIC",
    **dict.fromkeys(("load_capacity", "rank_demand"), "RESOURCE=X,..."),
    **dict.fromkeys(("wire", "migration", "timeline"), "KEY=VALUE,..."),
    "pool_size": "N|all",
    **dict.fromkeys(("price", "power"), "ITEM=X,..."),
    **dict.fromkeys(("plugin", "plan"), "FILE"),
    **dict.fromkeys(("pool", "remote", "replicate", "resource"), "RESOURCE"),
    "acceptance": "FRACTION",
}
"""The value types of the fields that accept any string and are not specs."""


class TopicCommand(click.Command):
    """A command whose help has one section of options per topic."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records[_TOPICS.get(parameter.name or "", _DEFAULT_TOPIC)].append(record)
        for topic in filter(records.get, (*_PARAMETERS_BY_TOPIC, _DEFAULT_TOPIC)):
            with formatter.section(topic):
                formatter.write_dl(records[topic])


def get_value_type(name: str, field: FieldInfo) -> str:
    """Return the placeholder that help shows for the value of `field`, such as RATE or N.

    A string is a quantity if its validator accepts exactly one of `_EXAMPLES_BY_TYPE`.
    """
    for part in (*field.metadata, *_walk_annotation(field.annotation)):
        if get_origin(part) is Literal:
            return f"[{'|'.join(get_args(part))}]"
        if part in (int, float):
            return "N" if part is int else "NUMBER"
        if isinstance(part, BeforeValidator):
            types = [key for key, text in _EXAMPLES_BY_TYPE.items() if _is_valid(text, part.func)]
            if len(types) == 1:
                return types[0]
    return _STRING_TYPES.get(name, "SPEC")


def _walk_annotation(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and, recursively, its type arguments and metadata."""
    yield annotation
    for argument in get_args(annotation):
        yield from _walk_annotation(argument)


def _is_valid(text: str, validate: Any) -> bool:
    with contextlib.suppress(ValueError):
        validate(text)
        return True
    return False
