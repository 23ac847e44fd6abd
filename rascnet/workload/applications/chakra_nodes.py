"""Convert the nodes of Chakra files to the operations of a task graph."""

from array import array
from collections import Counter
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from rascnet.errors import InputError, add_error_context
from rascnet.specs import AnyCase, option
from rascnet.tasks.graph import (
    COLLECTIVE,
    COMPUTE,
    NO_STREAM,
    RECEIVE,
    SEND,
    check_operation_count,
)
from rascnet.topology.generators.grids import Shape
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS, BitsPerSecond
from rascnet.workload.applications.chakra_file import get_attributes, iterate_nodes
from rascnet.workload.applications.chakra_groups import GroupTable
from rascnet.workload.applications.trace_builder import TraceBuilder
from rascnet.workload.generators.collective_options import CollectiveOptions

_INVALID, _METADATA, _LOAD, _STORE, _COMPUTE, _SEND, _RECEIVE, _COLLECTIVE, _STORAGE, _DATA = range(
    10
)
_COLLECTIVE_TYPES = (
    *("all-reduce", "reduce", "all-gather", "gather", "scatter", "broadcast", "all-to-all"),
    *("reduce-scatter", "reduce-scatter", "barrier"),
)
"""Indexed by `comm_type`."""
_GPU_STREAM, _CPU_STREAM = range(2)
_ATTRIBUTES = frozenset(
    b"comm_type comm_size comm_src comm_dst comm_tag pg_name involved_dim is_cpu_op num_ops "
    b"tensor_size".split()
)
_MAX_INTEGER = (1 << 63) - 1
_MAX_NAME_LENGTH = 100
_SYMBOLIC_SCHEMA = b"symbolic_tensor_network"
_METADATA_BYTES = 256
Columns = dict[str, int]


class _Note(Enum):
    """Notes for the user, each with a placeholder for its count."""

    ELEMENTS_READ_AS_BYTES = "files with element counts, read as bytes: {:,}. Set element=BYTES"
    CTRL_DEPS_IGNORED = "nodes whose ctrl_deps were ignored in favour of data_deps: {:,}"
    CTRL_DEPS_ABSENT = "ctrl_deps on absent nodes, which were ignored: {:,}"
    LAUNCH_NODES = "CPU nodes that only launch communication, and run as compute: {:,}"
    DELAY_NODES = "memory, storage and data nodes, replayed as delays with no traffic: {:,}"
    NO_DURATION = "nodes with work but no duration: {:,}. Set tflops=N and memory_bandwidth=RATE"
    NO_PEER = "sends and recvs with no peer, replayed as delays: {:,}"
    DIMENSIONS_IGNORED = "nodes whose involved_dim was ignored: {:,}. Set shape=AxB to apply it"


class ChakraOptions(CollectiveOptions):
    """The options that determine how a node is replayed."""

    tflops: float | None = option(
        None, "Peak TFLOP/s, for nodes with num_ops; by default, durations are replayed", ge=1e-6
    )
    memory_bandwidth: BitsPerSecond | None = option(
        None, "Memory bandwidth, such as 3TB/s, for nodes with tensor_size"
    )
    element: int = option(
        1, "Bytes per unit of comm_size and tensor_size, if they count elements", ge=1, le=1024
    )
    shape: Shape | None = option(
        None, "ASTRA-sim's network dimensions, such as 4x8, to which involved_dim refers"
    )
    missing_peers: Annotated[Literal["reject", "delay"], AnyCase] = option(
        "reject", "For a send or recv with no peer: reject the trace, or delay by its duration"
    )


class NodeConverter:
    def __init__(self, options: ChakraOptions, builder: TraceBuilder, groups: GroupTable) -> None:
        self._options, self._builder, self._groups = options, builder, groups
        self._note_counts = Counter[_Note]()

    def list_notes(self) -> list[str]:
        return [note.value.format(count) for note, count in self._note_counts.items()]

    def convert_file(self, path: Path, contents: bytes, program: int) -> None:
        """Append the nodes in `contents`, and their dependencies, as `program`."""
        if (
            _SYMBOLIC_SCHEMA in contents[:_METADATA_BYTES]
            and "element" not in self._options.model_fields_set
        ):
            self._note_counts[_Note.ELEMENTS_READ_AS_BYTES] += 1
        nodes = self._read_nodes(path, contents)
        first_index = len(self._builder)
        for record, node in nodes.values():
            name = f"{node.name[:_MAX_NAME_LENGTH].decode(errors='replace')} (id {node.id})"
            try:
                columns = self._convert_node(node, get_attributes(node, _ATTRIBUTES))
            except InputError as error:
                context = f"rank {program}, node {name}"
                raise error.with_context(context).with_context(path, record) from None
            self._builder.add_operation(name, (), program=program, line=record, **columns)
        self._add_dependencies(path, nodes, first_index)

    def _read_nodes(self, path: Path, contents: bytes) -> dict[int, tuple[int, Any]]:
        """Return each record number and node by id, in file order, and read the file's groups."""
        nodes: dict[int, tuple[int, Any]] = {}
        self._groups.start_file()
        for record, node in iterate_nodes(path, contents):
            if node.id in nodes:
                problem = f"id {node.id} is also that of record {nodes[node.id][0]}"
                raise InputError(f"{problem}. Ids must be unique", path=path, line=record)
            nodes[node.id] = record, node
            if b"pg_name" in node.inputs.values and (
                node.type == _METADATA or b"process_group" in node.name
            ):
                with add_error_context(path, record), add_error_context("process groups"):
                    self._groups.add_metadata(node.inputs.values)
        check_operation_count(len(self._builder) + len(nodes))
        return nodes

    def _add_dependencies(
        self, path: Path, nodes: dict[int, tuple[int, Any]], first_index: int
    ) -> None:
        has_data_deps = any(node.data_deps for _, node in nodes.values())
        references, counts = array("Q"), []
        for _, node in nodes.values():
            ids = node.data_deps if has_data_deps else node.ctrl_deps
            references.extend(ids)
            counts.append(len(ids))
            if has_data_deps and node.ctrl_deps:
                self._note_counts[_Note.CTRL_DEPS_IGNORED] += 1
        if not references:
            return
        node_ids = np.fromiter(nodes, np.uint64)
        referenced_ids = np.frombuffer(references, np.uint64)
        order = node_ids.argsort()
        predecessors = order[np.searchsorted(node_ids[order], referenced_ids) % len(order)]
        successors = np.arange(len(nodes)).repeat(counts)
        is_found = node_ids[predecessors] == referenced_ids
        if missing_count := int((~is_found).sum()):
            if has_data_deps:
                record, node = nodes[int(node_ids[successors[is_found.argmin()]])]
                problem = f"node {node.id} depends on id {referenced_ids[is_found.argmin()]}"
                raise InputError(f"{problem}, which is not in this file", path=path, line=record)
            self._note_counts[_Note.CTRL_DEPS_ABSENT] += missing_count
        self._builder.add_dependencies(
            first_index + predecessors[is_found], first_index + successors[is_found]
        )

    def _convert_node(self, node: Any, attributes: dict[str, Any]) -> Columns:
        is_cpu_op = _get_integer(attributes, "is_cpu_op", default=0)
        if node.type in (_SEND, _RECEIVE, _COLLECTIVE):
            if not is_cpu_op or "comm_size" in attributes:
                if node.type == _COLLECTIVE:
                    return self._convert_collective(attributes)
                return self._convert_message(node, attributes)
            self._note_counts[_Note.LAUNCH_NODES] += 1
        elif node.type in (_INVALID, _METADATA):
            return {"kind": COMPUTE, "stream": NO_STREAM}
        elif node.type in (_LOAD, _STORE, _STORAGE, _DATA):
            self._note_counts[_Note.DELAY_NODES] += 1
            return self._convert_compute(node, attributes, NO_STREAM)
        elif node.type != _COMPUTE:
            raise InputError(f"the node type must be from 0 to {_DATA}, got {node.type}")
        return self._convert_compute(node, attributes, _CPU_STREAM if is_cpu_op else _GPU_STREAM)

    def _convert_compute(self, node: Any, attributes: dict[str, Any], stream: int) -> Columns:
        options, roofline_ns = self._options, []
        if options.tflops and "num_ops" in attributes:
            roofline_ns.append(_get_integer(attributes, "num_ops") / (options.tflops * 1e3))
        if options.memory_bandwidth and "tensor_size" in attributes:
            size_bits = 8 * options.element * _get_integer(attributes, "tensor_size")
            roofline_ns.append(size_bits * 1e9 / options.memory_bandwidth)
        duration_ps = 1000 * (
            round(max(roofline_ns)) if roofline_ns else 1000 * node.duration_micros
        )
        if duration_ps > MAX_TIME_PS:
            raise InputError(
                f"the duration of {duration_ps / 1e12:.3g} s exceeds the maximum of 1e6 s"
            )
        if not (roofline_ns or duration_ps) and attributes.keys() & {"num_ops", "tensor_size"}:
            self._note_counts[_Note.NO_DURATION] += 1
        return {"kind": COMPUTE, "duration_ps": duration_ps, "stream": stream}

    def _convert_message(self, node: Any, attributes: dict[str, Any]) -> Columns:
        peer_name = "comm_dst" if node.type == _SEND else "comm_src"
        if peer_name not in attributes:
            if self._options.missing_peers == "reject":
                raise InputError(
                    f"{peer_name} is missing, as in traces converted from PyTorch. To replay such "
                    "nodes by their duration, with no traffic, set missing_peers=delay"
                )
            self._note_counts[_Note.NO_PEER] += 1
            return self._convert_compute(node, {}, NO_STREAM)
        columns = {
            "peer": _get_integer(attributes, peer_name, self._builder.rank_count - 1),
            "tag": _get_integer(attributes, "comm_tag", default=0),
        }
        if node.type == _RECEIVE:
            return columns | {"kind": RECEIVE}
        return columns | {"kind": SEND, "bytes": self._get_size_bytes(attributes)}

    def _get_size_bytes(self, attributes: dict[str, Any]) -> int:
        element_bytes = self._options.element
        return element_bytes * _get_integer(
            attributes, "comm_size", MAX_SIZE_BYTES // element_bytes
        )

    def _convert_collective(self, attributes: dict[str, Any]) -> Columns:
        type_code = _get_integer(attributes, "comm_type", len(_COLLECTIVE_TYPES) - 1)
        collective_type, group = _COLLECTIVE_TYPES[type_code], self._find_group(attributes)
        size_bytes = 0 if collective_type == "barrier" else self._get_size_bytes(attributes)
        if collective_type in ("all-gather", "gather"):  # `comm_size` is one rank's input.
            size_bytes *= self._builder.groups[group].shape[-1]
        collective = self._builder.add_collective(collective_type, group, size_bytes)
        return {"kind": COLLECTIVE, "group": group, "collective": collective}

    def _find_group(self, attributes: dict[str, Any]) -> int:
        name = attributes.get("pg_name") or ""
        name = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
        is_involved = tuple(getattr(attributes.get("involved_dim"), "values", ()))
        if not (self._options.shape or all(is_involved)):
            self._note_counts[_Note.DIMENSIONS_IGNORED] += 1
        return self._groups.find_group(name, is_involved)


def _get_integer(
    attributes: dict[str, Any], name: str, maximum: int = _MAX_INTEGER, default: int | None = None
) -> int:
    if (value := attributes.get(name, default)) is None:
        raise InputError(f"the attribute {name} is missing")
    if not (isinstance(value, int | float) and 0 <= value <= maximum and value == int(value)):
        found = str(value)[:_MAX_NAME_LENGTH].strip()
        raise InputError(f"{name} must be an integer from 0 to {maximum:,}, got {found}")
    return int(value)
