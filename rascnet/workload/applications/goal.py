"""The `goal` workload: a schedule in the GOAL text format of LogGOPSim and ATLAHS."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.io.files import read_text
from rascnet.io.headers import format_notes
from rascnet.jit import as_array
from rascnet.specs import AnyCase, option
from rascnet.tasks.graph import (
    ANY,
    COMPUTE,
    MAX_RANKS,
    RECEIVE,
    SEND,
    IntArray,
    TaskGraph,
    create_operations,
)
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS, Bytes
from rascnet.workload.applications import goal_scanner
from rascnet.workload.applications.goal_scanner import NO_INDEX, Scanner, scan_blocks
from rascnet.workload.base import WORKLOADS, Workload, WorkloadContext
from rascnet.workload.jobs import create_job_flows
from rascnet.workload.model import Flows

_ERROR_MESSAGES = {
    goal_scanner.INVALID_STATEMENT: (
        'rank {rank}: "{text}" is not a GOAL statement. Expected [LABEL:] send SIZEb to RANK '
        "[tag T] [cpu C] [nic K], recv SIZEb from RANK with the same options, calc NS [cpu C], "
        "A requires B, A irequires B, or }}. Only a recv may use the wildcard -1"
    ),
    goal_scanner.NUMBER_TOO_LARGE: 'a number in "{text}" exceeds the maximum of 2^64 - 2',
    goal_scanner.UNKNOWN_LABEL: 'rank {rank} has no operation with the label {label}, in "{text}"',
    goal_scanner.INVALID_BLOCK_START: 'expected "rank R {{", got "{text}"',
    goal_scanner.RANK_TOO_LARGE: 'the rank in "{text}" must be less than num_ranks {rank_count}',
    goal_scanner.REPEATED_RANK: "rank {rank} has a second block. Merge the two",
    goal_scanner.UNCLOSED_BLOCK: "the block of rank {rank} has no closing }}",
}
_MAX_QUOTED_LENGTH = 80
_LABEL = re.compile(rb"\w{0,%d}" % _MAX_QUOTED_LENGTH)


@WORKLOADS.add("goal")
class GoalTrace(Workload):
    """A GOAL schedule of LogGOPSim or ATLAHS. `-w FILE.goal` is equivalent."""

    argument: ClassVar[str] = "path"
    path: Path = option(..., "Path of the GOAL text file")
    eager: Bytes = option(
        "65535B", "Largest send that completes as it starts; a larger one completes when matched"
    )
    send_queues: Annotated[Literal["nic", "peer"], AnyCase] = option(
        "nic", "nic: each nic transmits one message at a time; peer: one per destination at a time"
    )

    def generate(self, context: WorkloadContext) -> Flows:
        goal_file = _GoalFile(self.path)
        notes = format_notes(self.path, goal_file.list_notes())
        graph = goal_file.build_graph(self.eager, self.send_queues)
        return create_job_flows(graph, context.hosts, notes)


class _Labels(Sequence[Any]):
    """Each operation's label or None, which is decoded on demand."""

    def __init__(self, text: bytes, positions: IntArray) -> None:
        self._text, self._positions = text, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        position = self._positions[index]
        return None if position == NO_INDEX else _get_label(self._text, position)


class _GoalFile:
    """The statements of a GOAL file. The constructor raises InputError for an invalid one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = _strip_comments(path, read_text(path)).encode()
        header_end, header_line, self._rank_count = _parse_header(path, self._text)
        self._scanner = scanner = Scanner(self._text, header_end, header_line, self._rank_count)
        scan_blocks(scanner)
        if scanner.error:
            message = _ERROR_MESSAGES[scanner.error].format(
                rank=scanner.rank,
                rank_count=self._rank_count,
                text=_quote_line(self._text, scanner.line),
                label=_get_label(self._text, scanner.position),
            )
            raise InputError(message, path=path, line=scanner.line)
        if not (has_block := as_array(scanner.has_block)).all():
            rank = has_block.argmin()
            problem = f"num_ranks is {self._rank_count}, but rank {rank} has no block"
            remedy = f'If the file is complete, add "rank {rank} {{ }}"'
            raise InputError(f"{problem}. {remedy}", path=path, line=header_line)
        self._operations = as_array(scanner.operations)[: scanner.operation_count]
        self._check_ranges()

    def build_graph(self, eager_bytes: int, queue_field: str) -> TaskGraph:
        """Return the graph, in which a rank's sends with equal `queue_field` are serial."""
        operations = self._operations
        dependencies = as_array(self._scanner.dependencies)[: self._scanner.dependency_count]
        pairs = np.stack([dependencies["predecessor"], dependencies["successor"]], axis=1)
        columns = create_operations(
            len(operations),
            program=operations["rank"],
            duration_ps=operations["amount"] * (operations["kind"] == COMPUTE) * 1000,
            bytes=operations["amount"] * (operations["kind"] == SEND),
            stream=operations["cpu"],
            nic=operations[queue_field] * (operations["kind"] == SEND),
            **{name: operations[name] for name in ("kind", "peer", "tag", "line")},
        )
        return TaskGraph(
            self._rank_count,
            columns,
            dependencies=pairs[~dependencies["is_on_start"]],
            start_dependencies=pairs[dependencies["is_on_start"]],
            eager_bytes=eager_bytes,
            names=_Labels(self._text, operations["label"]),
            sources=(str(self._path),),
        )

    def list_notes(self) -> Iterator[str]:
        if count := self._scanner.repeated_label_count:
            yield (
                f"operations that repeat a label of their rank: {count:,}, as on line "
                f"{self._scanner.repeated_label_line}. Dependencies refer to the first"
            )
        if len(lines := _find_size_mismatches(self._operations)):
            yield (
                f"recvs with no send of their size: {len(lines):,}, as on line {lines[0]}. "
                "The size of the send applies"
            )

    def _check_ranges(self) -> None:
        operations = self._operations
        amounts, is_calc = operations["amount"], operations["kind"] == COMPUTE
        for name, values, maximum in (
            ("duration", amounts * is_calc, MAX_TIME_PS // 1000),
            ("size", amounts * ~is_calc, MAX_SIZE_BYTES),
            ("peer", operations["peer"] * (operations["peer"] != ANY), self._rank_count - 1),
        ):
            if (is_invalid := (values < 0) | (values > maximum)).any():
                line, rank = operations[["line", "rank"]][is_invalid.argmax()].item()
                problem = f'the {name} in "{_quote_line(self._text, line)}" exceeds the maximum'
                raise InputError(
                    f"rank {rank}: {problem} of {maximum:,}", path=self._path, line=line
                )


def _strip_comments(path: Path, text: str) -> str:
    def keep_newlines(comment: re.Match[str]) -> str:
        if comment[1] == "":
            line = text.count("\n", 0, comment.start()) + 1
            raise InputError("this /* comment has no closing */", path=path, line=line)
        return " " + "\n" * comment[0].count("\n")

    return re.sub(r"(?s)/(?:/[^\n]*|\*.*?(\*/|\Z))", keep_newlines, text)


def _parse_header(path: Path, text: bytes) -> tuple[int, int, int]:
    """Return the end position and the line of the statement `num_ranks N`, and N."""
    header = re.match(rb"([ \t\n]*)(?:num_ranks[ \t]*([0-9]{1,18})(?![0-9]))?", text)
    assert header
    line, rank_count = header[1].count(b"\n") + 1, int(header[2] or 0)
    if not 1 <= rank_count <= MAX_RANKS:
        expected = f'"num_ranks N", with N from 1 to {MAX_RANKS:,}'
        raise InputError(
            f'expected {expected}, got "{_quote_line(text, line)}"', path=path, line=line
        )
    return header.end(), line, rank_count


def _quote_line(text: bytes, line: int) -> str:
    """Return the start of `line`, with invisible characters escaped."""
    start = np.flatnonzero(np.frombuffer(b"\n" + text, np.uint8) == ord("\n"))[line - 1]
    quoted = text[start:].partition(b"\n")[0].decode().strip(" \t")[:_MAX_QUOTED_LENGTH]
    return repr(quoted.replace("\t", " "))[1:-1]


def _get_label(text: bytes, position: int) -> str:
    label = _LABEL.match(text, position)
    return label[0].decode() if label else ""


def _find_size_mismatches(operations: NDArray[Any]) -> IntArray:
    """Return the lines of the recvs without wildcards whose key and size no send has."""
    names = ("kind", "rank", "peer", "tag", "amount")
    table = pl.DataFrame({name: operations[name] for name in names})
    sends = table.filter(kind=SEND).select("rank", "peer", "tag", "amount")
    is_exact = (
        (operations["kind"] == RECEIVE) & (operations["peer"] != ANY) & (operations["tag"] != ANY)
    )
    receives = table.filter(is_exact).select("peer", "rank", "tag", "amount")
    is_matched = receives.hash_rows().is_in(sends.hash_rows().implode()).to_numpy()
    return np.asarray(operations["line"][is_exact][~is_matched])
