"""Conversion of Python values, including graphs and data frames, to a scenario's specs.

A graph or data frame is copied and registered as an in-memory input. Its spec is a virtual path,
so the scenario can be saved, fingerprinted and sent to a worker like one that names files.
"""

import contextlib
import functools
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rascnet.errors import InputError
from rascnet.io.frames import convert_to_frame, encode_csv
from rascnet.io.headers import normalize_header
from rascnet.io.memory_inputs import (
    MEMORY_DIRECTORY_PATTERN,
    MemoryInput,
    add_memory_input,
    get_memory_input,
)
from rascnet.scenario.config import Scenario
from rascnet.tasks.builder import TaskGraphBuilder
from rascnet.topology.base import build_topology
from rascnet.topology.model import Topology

_latest_inputs = ContextVar[list[MemoryInput]]("latest_inputs")
"""Keeps the inputs of the latest conversion registered, until an `Options` refers to them."""


def load_scenario(file: Path | str | None, options: Mapping[str, Any]) -> Scenario:
    return Scenario.check(
        Scenario.merge_with_file(file, Scenario.model_fields, convert_to_specs(options))
    )


def build_scenario_topology(scenario: Scenario) -> Topology:
    """Build the scenario's topology, and note link options that have no effect."""
    spec, defaults = scenario.topology, scenario.link_defaults
    topology, notes = build_topology(spec, defaults), []
    inherited = Scenario.check({"hardware": scenario.hardware}).link_defaults
    for key, attribute in (("link", "rate_bps"), ("latency", "latency_ps")):
        values, value = getattr(topology, attribute), getattr(defaults, attribute)
        default_value = getattr(inherited, attribute)
        if value == default_value or value in values:
            continue
        # Links may still be derived from the option, as anynet's latencies in cycles are.
        without_option = build_topology(spec, defaults._replace(**{attribute: default_value}))
        if np.array_equal(values, getattr(without_option, attribute)):
            option = f"--{key} {getattr(scenario, key)}"
            notes.append(f"{option} has no effect, because the topology sets it for every link.")
    return replace(topology, notes=(*topology.notes, *notes)) if notes else topology


def convert_to_specs(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` without None values, and with graphs and tables replaced by specs."""
    values = {key: value for key, value in options.items() if value is not None}
    inputs: list[MemoryInput] = []
    if isinstance(topology := values.get("topology"), list | tuple):
        values["topology"] = [_make_topology_spec(item, inputs) for item in topology]
    elif topology is not None:
        values["topology"] = _make_topology_spec(topology, inputs)
    if (workload := values.get("workload")) is not None:
        is_list = isinstance(workload, list | tuple) and not any(map(_is_row, workload))
        workloads = workload if is_list else [workload]
        values["workload"] = [_make_table_spec(item, inputs) for item in workloads]
    for key in values.keys() & {"resources", "requests"}:
        values[key] = _make_table_spec(values[key], inputs)
    if inputs:
        _latest_inputs.set(inputs)
    return values


def _make_topology_spec(topology: Any, inputs: list[MemoryInput]) -> Any:
    """Return the spec for `topology`. A graph is registered and appended to `inputs`."""
    if isinstance(topology, os.PathLike):
        return os.fspath(topology)
    if not hasattr(topology, "adjacency"):
        return topology
    from rascnet.topology.formats.graphml import convert_graph, encode_graphml

    name = re.sub(r"[^A-Za-z0-9-]+", "_", str(topology.name))[:40] or "graph"
    inputs.append(add_memory_input(f"{name}.graphml", convert_graph(topology), encode_graphml))
    return str(inputs[-1].path)


def _make_table_spec(value: Any, inputs: list[MemoryInput]) -> str:
    """Return the spec for `value`. A table is registered and appended to `inputs`."""
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, TaskGraphBuilder):
        inputs.append(add_memory_input("tasks.csv", value.to_frame(), encode_csv))
        options = "".join(f",{key}={option}" for key, option in value.options.items())
        return f"tasks:path={inputs[-1].path}{options}"
    frame = convert_to_frame(value)
    inputs.append(add_memory_input("table.csv", frame, encode_csv))
    path, names = inputs[-1].path, {*map(normalize_header, frame.columns)}
    is_client_table = "client" in names and not names.isdisjoint(("servers", "server"))
    return f"clients:path={path}" if is_client_table and "src" not in names else str(path)


def shorten_input_paths(text: str) -> str:
    """Return `text` with each stored or in-memory input path reduced to the original file name."""
    return re.sub(rf"[^,=]*(inputs/[0-9a-f]{{16}}-|{MEMORY_DIRECTORY_PATTERN})", "", text)


@contextlib.contextmanager
def deduplicate_logged_notes() -> Iterator[None]:
    """Within the block, log each distinct message once, with input paths shortened."""
    logger, counts = logging.getLogger("rascnet"), Counter[str]()

    def is_first_occurrence(record: logging.LogRecord) -> bool:
        record.msg, record.args = shorten_input_paths(record.getMessage()), ()
        counts[record.msg] += 1
        return counts[record.msg] == 1

    logger.addFilter(is_first_occurrence)
    try:
        yield
    finally:
        logger.removeFilter(is_first_occurrence)


@contextlib.contextmanager
def hide_temporary_paths() -> Iterator[None]:
    """Replace virtual paths in the block's `InputError` by a row index from 0, or remove them."""

    def format_row(location: re.Match[str]) -> str:
        row = int(location[1] or 1) - 2  # Line 1 is a table's header, or an entire graph.
        return f"row {row}: " if row >= 0 else ""

    try:
        yield
    except InputError as error:
        pattern = rf"{MEMORY_DIRECTORY_PATTERN}[\w.-]+(?::(\d+))?: "
        error.args = (re.sub(pattern, format_row, str(error)),)
        if error.path and get_memory_input(error.path):
            error.path = error.line = None
        raise


def _is_row(value: Any) -> bool:
    return isinstance(value, Mapping) and np.ndim(value.get("src", value.get("client", 0))) == 0


@functools.cache
def _get_temporary_root() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="rascnet-")


def make_temporary_directory() -> Path:
    """Create and return a directory that is deleted when this process exits."""
    return Path(tempfile.mkdtemp(dir=_get_temporary_root().name))
