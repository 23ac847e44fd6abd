"""The `chakra` workload: an MLCommons Chakra execution trace, with one file per rank."""

import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from rascnet.errors import InputError, add_error_context
from rascnet.io.files import MAX_FILE_BYTES, read_text
from rascnet.io.headers import format_notes
from rascnet.io.trace_directory import RANK_FILE, read_trace_files
from rascnet.specs import option
from rascnet.tasks.graph import MAX_RANKS, RECEIVE, SEND, TaskGraph
from rascnet.workload.applications.chakra_file import decompress_file
from rascnet.workload.applications.chakra_groups import GroupTable, parse_group_file
from rascnet.workload.applications.chakra_nodes import ChakraOptions, NodeConverter
from rascnet.workload.applications.trace_builder import TraceBuilder
from rascnet.workload.base import WORKLOADS, WorkloadContext
from rascnet.workload.jobs import create_job_flows
from rascnet.workload.model import Flows


@WORKLOADS.add("chakra")
class ChakraTrace(ChakraOptions):
    """A Chakra execution trace: a directory with a file PREFIX.RANK.et for each rank."""

    argument: ClassVar[str] = "path"
    path: Path = option(..., "Path of the directory, or of a single .et file")
    prefix: str | None = option(None, "PREFIX of the files, if the directory has several traces")
    group_file: Path | None = option(
        None, "JSON file of each pg_name's ranks; by default, PREFIX.json or *comm_group*.json"
    )
    ranks: int | None = option(
        None, "Number of ranks that each run a single file; by default, 1", ge=1, le=MAX_RANKS
    )

    def generate(self, context: WorkloadContext) -> Flows:
        files = read_trace_files(self.path)
        with add_error_context(self.path):
            prefix, names = self._select_rank_files(list(files))
            builder = TraceBuilder(self, context, self._resolve_rank_count(len(names)))
        groups = GroupTable(builder, self._read_groups(files, prefix), self.shape)
        converter, remaining_bytes = NodeConverter(self, builder, groups), MAX_FILE_BYTES
        for program, name in enumerate(names):
            contents = decompress_file(self.path / name, files.pop(name), remaining_bytes)
            remaining_bytes -= len(contents)
            converter.convert_file(self.path / name, contents, program)
        is_shared = len(names) < builder.rank_count
        graph = builder.build_graph(
            sources=[str(self.path / name) for name in names],
            rank_programs=np.zeros(builder.rank_count, np.int64) if is_shared else None,
        )
        if is_shared and np.isin(graph.operations["kind"], (SEND, RECEIVE)).any():
            problem = f"ranks={self.ranks} cannot replicate a file with sends or recvs"
            raise InputError(f"{problem}. Supply one file per rank", path=self.path)
        messages = [*converter.list_notes(), *_list_graph_notes(graph)]
        notes = format_notes("chakra", messages) + self.describe_fallbacks(graph.collectives)
        return create_job_flows(graph, context.hosts, notes)

    def _select_rank_files(self, names: list[str]) -> tuple[str, list[str]]:
        """Return the trace's prefix, and the names of its files in rank order."""
        if names == [""]:
            if self.prefix:
                raise InputError(f"prefix={self.prefix} requires a directory. Remove it")
            return "", names
        matches = list(filter(None, map(RANK_FILE.fullmatch, names)))
        prefixes = sorted({match[1] for match in matches})
        prefix = self.prefix or prefixes[0]
        if prefix not in prefixes or (len(prefixes) > 1 and not self.prefix):
            raise InputError(f"set prefix= to one of the traces {', '.join(prefixes[:10])}")
        ranked_names = sorted(
            (int(match[2] or 0), match[0]) for match in matches if match[1] == prefix
        )
        for expected_rank, (rank, name) in enumerate(ranked_names):
            if rank < expected_rank:
                other_name = ranked_names[rank][1]
                raise InputError(f"{other_name} and {name} are both rank {rank}. Remove one")
            if rank > expected_rank:
                raise InputError(f"{prefix}.{expected_rank}.et is missing, but {name} exists")
        return prefix, [name for _, name in ranked_names]

    def _resolve_rank_count(self, file_count: int) -> int:
        rank_count = self.ranks or file_count
        if file_count not in (1, rank_count):
            raise InputError(
                f"ranks={rank_count} differs from the file count, {file_count}. Remove it"
            )
        if self.shape and math.prod(self.shape) != rank_count:
            shape = "x".join(map(str, self.shape))
            raise InputError(f"the product of shape={shape} must be the rank count, {rank_count}")
        return rank_count

    def _read_groups(self, files: dict[str, bytes], prefix: str) -> dict[str, Any]:
        if self.group_file:
            text = read_text(self.group_file)
            with add_error_context(self.group_file):
                return parse_group_file(text)
        names = [f"{prefix}.json"]
        if names[0] not in files:
            names = [name for name in files if name.endswith(".json") and "comm_group" in name]
        if len(names) > 1:
            raise InputError(f"set group_file= to one of {', '.join(names[:10])}", path=self.path)
        if not names:
            return {}
        with add_error_context(self.path / names[0]):
            return parse_group_file(files[names[0]])


def _list_graph_notes(graph: TaskGraph) -> list[str]:
    if graph.rank_count == 1 and graph.collectives:
        return ["there is one rank, so its collectives take no time. Set ranks=N to replicate it"]
    return []
