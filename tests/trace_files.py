"""Helpers for the tests of application traces: a Chakra encoder, a loader and a file mutator."""

import contextlib
import struct

import numpy as np

from rascnet.errors import InputError
from rascnet.topology.base import build_topology
from rascnet.topology.model import LinkDefaults
from rascnet.workload.composition import build_flows

METADATA, LOAD, COMPUTE, SEND, RECV, COLLECTIVE = 1, 2, 4, 5, 6, 7
ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER = 0, 2, 7
_STAR = build_topology("star:16", LinkDefaults(10**10, 10**5))


def load_trace(spec):
    """Return the task graph of the workload `spec` on 16 hosts, and its notes as one string."""
    flows = build_flows([str(spec)], _STAR, 1, 1500, 40)
    return flows.jobs[0].graph, " ".join(flows.notes)


def list_column(graph, name):
    return graph.operations[name].tolist()


def encode_varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_field(number, value):
    """Return a protobuf field: a varint for an int, a double for a float, or else bytes."""
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    if isinstance(value, float):
        return encode_varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return encode_varint(number << 3 | 2) + encode_varint(len(data)) + data


def encode_attribute(name, value):
    """Encode `value` by its type. A tuple is a field number and its value; a list has booleans."""
    if isinstance(value, list):
        value = 28, encode_field(1, bytes(value))
    elif not isinstance(value, tuple):
        value = {bool: 27, int: 9, float: 3, str: 29}[type(value)], value
    return encode_field(10, encode_field(1, name) + encode_field(*value))


def encode_node(node_id, node_type, deps=(), ctrl_deps=(), micros=0, inputs="", **attributes):
    """Return a node. As in proto3, a field with its default value is absent."""
    fields = {
        **{1: node_id, 2: f"node{node_id}", 3: node_type, 7: micros},
        4: b"".join(map(encode_varint, ctrl_deps)),
        5: b"".join(map(encode_varint, deps)),
        8: inputs and encode_field(1, inputs),
    }
    return b"".join(
        [encode_field(number, value) for number, value in fields.items() if value]
        + [encode_attribute(name, value) for name, value in attributes.items()]
    )


def encode_trace(nodes, has_metadata=True):
    records = [encode_field(1, "0.0.4"), *nodes] if has_metadata else nodes
    return b"".join(encode_varint(len(record)) + record for record in records)


def write_chakra(directory, *rank_nodes, **options):
    """Write one file for each list of nodes, and return the workload's spec."""
    directory.mkdir(exist_ok=True)
    for rank, nodes in enumerate(rank_nodes):
        (directory / f"trace.{rank}.et").write_bytes(encode_trace(nodes, **options))
    return f"chakra:{directory}"


def count_accepted_mutations(spec, path, fragments, trial_count):
    """Mutate the file at `path` at random, and load `spec`, which may raise only InputError."""
    rng, original, accepted_count = np.random.default_rng(20), path.read_bytes(), 0
    for _ in range(trial_count):
        contents = bytearray(original)
        for _ in range(rng.integers(1, 3)):
            start, source = rng.integers(len(original), size=2)
            replacements = *fragments, b"", rng.bytes(1), original[source : source + 9]
            end = start + rng.choice([0, 1, 1, 2, 8, 1000])
            contents[start:end] = replacements[rng.integers(len(replacements))]
        path.write_bytes(contents)
        with contextlib.suppress(InputError):
            load_trace(spec)
            accepted_count += 1
    return accepted_count
