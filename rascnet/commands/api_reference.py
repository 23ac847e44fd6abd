"""The reference page of the plug-in API, generated from the source's annotations and docstrings."""

import ast
import importlib
import inspect
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from rascnet.engine import api

_PRIVATE_MARKER = "# The remaining fields are the"
_PRIVATE_NAMES = {
    *("route_index", "return_route_index", "queue_id", "tenant", "worker", "is_datagram"),
    *("is_single_packet", "identity", "ingress", "application", "sends_datagrams"),
    *(
        "check_hooks",
        "check_own_hooks",
        "summarise_values",
        "report_invalid_value",
        "is_valid_rate",
    ),
}
_CLASSES = {
    "Schemes": {
        "routing.base": "Routing",
        "transport.base": "Transport",
        "transport.window": "WindowTransport",
        "scheduling.base": "Scheduler",
    },
    "Congestion control": {"transport.window": "Rule Window"},
    "Switch hooks and header fields": {
        "engine.records": "Program Header EgressPort PortState RemoteState"
    },
    "Packets and connections": {
        "engine.records": "Packet ConnectionInfo Connection Receiver Stack"
    },
    "Testing": {"testing": "RuleHarness"},
}
_FUNCTIONS = {
    "engine.api": " ".join(filter(str.islower, api.__all__)),
    "transport.window": "ignore_event",
    "runtime.rng": "hash64 uniform_int uniform_float",
    "jit": "clear_record copy_record is_set call_as_python zeros",
}


def format_api_page() -> Iterator[str]:
    yield "# Plug-in API\n\nAs `rascnet list --api` prints it. See [plug-ins](plugins.md) first."
    yield "A hook's `state` is its scheme's struct. Its last `int` is `now_ps`, unless stated."
    for title, names_by_module in _CLASSES.items():
        yield f"\n## {title}"
        for module, names in names_by_module.items():
            for name in names.split():
                definition = _parse_definition(module, name)
                bases = [f"Extends `{ast.unparse(base)}`." for base in definition.bases]
                yield f"\n### `rascnet.{module}.{name}`\n"
                yield " ".join([*bases, _get_description(definition)]).strip()
                yield from _format_table(_list_members(definition.body))
    yield "\n## Functions"
    for module, names in _FUNCTIONS.items():
        yield f"\n### `rascnet.{module}`"
        functions = [_parse_definition(module, name) for name in names.split()]
        yield from _format_table(_list_members(functions))


def _parse_definition(module: str, name: str) -> Any:
    source = inspect.getsource(getattr(importlib.import_module(f"rascnet.{module}"), name))
    return ast.parse(source.partition(_PRIVATE_MARKER)[0]).body[0]


def _format_table(members: Iterable[tuple[str, str]]) -> Iterator[str]:
    rows = [each for each in members if re.split(r"\W", each[0])[0] not in _PRIVATE_NAMES]
    if rows:
        yield "\n| Name | Meaning |\n|---|---|"
    for declaration, description in rows:
        yield "| `{}` | {} |".format(declaration.replace("|", r"\|"), description)


def _list_members(statements: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node, successor in itertools.pairwise([*statements, None]):
        if isinstance(node, ast.AnnAssign):
            text = ast.literal_eval(successor.value) if isinstance(successor, ast.Expr) else ""
            if isinstance(node.value, ast.Call):  # An `option`.
                text = ast.literal_eval(node.value.args[1]) + "."
            annotation = _simplify_annotation(ast.unparse(node.annotation))
            yield f"{ast.unparse(node.target)}: {annotation}", " ".join(text.split())
        elif isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            yield _format_signature(node), _get_description(node)


def _simplify_annotation(text: str) -> str:
    text = re.sub(r"Callable\[\[Any(.*)\], (\w+)\]", r"(state\1) -> \2", text)
    return re.sub(r"ClassVar\[(.*)\]", r"\1", text)


def _format_signature(function: ast.FunctionDef) -> str:
    parameters = re.sub(r"^self(, )?", "", ast.unparse(function.args))
    returns = ast.unparse(function.returns) if function.returns else "None"
    return f"{function.name}({parameters}) -> {returns}"


def _get_description(definition: ast.FunctionDef | ast.ClassDef) -> str:
    return " ".join((ast.get_docstring(definition) or "").split())
