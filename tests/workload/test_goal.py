"""The GOAL reader."""

import numpy as np
import pytest
from helpers import assert_rejected, cli, cli_json
from trace_files import count_accepted_mutations, list_column, load_trace

from rascnet.errors import InputError
from rascnet.tasks.graph import ANY, COMPUTE, RECEIVE, SEND

SCHEDULE = """/* Two ranks,
and an idle one. */ num_ranks 3
rank 0 {
  // A comment { with a brace
  work: calc 1500 cpu 2
  send1:\tsend 4096 b to 1 tag 18446744073709551614 cpu 0nic 3
  recv 8b from -1 tag -1
  send1 irequires work
}
rank 2 {} rank 1 { a: recv 4096b from 0 tag 18446744073709551614
  b requires a /* b is defined later. */
  b: send 0b to 0 tag 4294967297
}"""


def write_goal(directory, text):
    path = directory / "schedule.goal"
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_statements_become_operations(tmp_path, newline):
    graph, notes = load_trace(write_goal(tmp_path, SCHEDULE.replace("\n", newline)))

    assert (graph.rank_count, graph.eager_bytes) == (3, 65535)
    assert list(graph.names) == ["work", "send1", None, "a", "b"]
    assert list_column(graph, "line") == [5, 6, 7, 10, 12]
    assert list_column(graph, "program") == [0, 0, 0, 1, 1]
    assert list_column(graph, "kind") == [COMPUTE, SEND, RECEIVE, RECEIVE, SEND]
    assert list_column(graph, "duration_ps") == [1_500_000, 0, 0, 0, 0]
    assert list_column(graph, "bytes") == [0, 4096, 0, 0, 0]
    assert list_column(graph, "peer") == [0, 1, ANY, 0, 0]
    assert list_column(graph, "tag") == [0, -2, ANY, -2, 2**32 + 1]
    assert (graph.operations["stream"][0], graph.operations["nic"][1]) == (2, 3)
    assert (graph.dependencies.tolist(), graph.start_dependencies.tolist()) == ([[3, 4]], [[0, 1]])
    assert not notes


def test_labels_are_local_to_a_rank(tmp_path):
    rng, text, expected_pairs = np.random.default_rng(1), "num_ranks 3\n", []
    for rank in range(3):
        labels = [f"l{number}" for number in rng.permutation(200)]
        pairs = np.sort([rng.choice(200, 2, replace=False) for _ in range(300)])
        lines = [f"{label}: calc 1" for label in labels]
        lines += [f"{labels[second]} requires {labels[first]}" for first, second in pairs]
        text += "\n".join([f"rank {rank} {{", *lines, "}\n"])
        expected_pairs += (pairs + 200 * rank).tolist()

    assert load_trace(write_goal(tmp_path, text))[0].dependencies.tolist() == expected_pairs


def test_repeated_label_and_size_mismatch_are_noted(tmp_path):
    text = "num_ranks 1\nrank 0 {\na: send 8b to 0\na: calc 1\nb: recv 4b from 0\nb requires a\n}"

    graph, notes = load_trace(write_goal(tmp_path, text))

    assert graph.dependencies.tolist() == [[0, 2]]
    assert "repeat a label of their rank: 1, as on line 4" in notes
    assert "no send of their size: 1, as on line 5" in notes


def test_workload_command_prints_the_counts(tmp_path):
    path = write_goal(tmp_path, SCHEDULE)
    expected = {"ranks": 3, "send": 2, "recv": 2, "calc": 1, "send_bytes": 4096, "calc_ns": 1500}

    assert cli_json("workload", path).items() >= (expected | {"irequires": 1}).items()
    assert "2, with 4,096 B" in cli("workload", f"{path},eager=0B").stdout


def test_goal_text_under_another_suffix_is_recognised(tmp_path):
    path = write_goal(tmp_path, "num_ranks 1\nrank 0 { calc 1 }").rename(tmp_path / "a.txt")

    assert "Use goal:PATH" in assert_rejected("workload", path)
    assert cli_json("workload", f"goal:{path}")["calc"] == 1


@pytest.mark.parametrize(
    ("old", "new", "line", "expected"),
    [
        ("num_ranks 3", "num_ranks 0", 2, 'expected "num_ranks N"'),
        ("num_ranks 3", "num_ranks 4", 2, "rank 3 has no block"),
        ("rank 2 {}", "rank 3 {}", 10, "must be less than num_ranks 3"),
        ("rank 2 {}", "rank 0 {}", 10, "rank 0 has a second block"),
        ("rank 2 {}", "calc 1\n", 10, 'expected "rank R {", got "calc 1"'),
        ("297\n}", "297\n", 10, "the block of rank 1 has no closing }"),
        ("later. */", "later.", 11, "comment has no closing */"),
        ("recv 8b from -1", "put 8b to 1", 7, 'rank 0: "put 8b to 1 tag -1" is not a GOAL'),
        ("recv 8b from -1", "send 8b to -1", 7, "Only a recv may use the wildcard"),
        ("recv 8b from -1", "recv 8b to 1", 7, "is not a GOAL statement"),
        ("calc 1500", "calc 1.5", 5, "is not a GOAL statement"),
        ("calc 1500", "calc 9223372036854775808", 5, "rank 0: the duration in"),
        ("0b to 0", "0b to 3", 12, "rank 1: the peer in"),
        ("4294967297", "18446744073709551615", 12, "exceeds the maximum of 2^64 - 2"),
        ("b requires a", "b requires work", 11, "rank 1 has no operation with the label work"),
    ],
)
def test_error_names_the_line_and_the_cause(tmp_path, old, new, line, expected):
    path = write_goal(tmp_path, SCHEDULE.replace(old, new))

    with pytest.raises(InputError) as caught:
        load_trace(path)

    assert (caught.value.path, caught.value.line) == (path, line)
    assert expected in caught.value.reason


def test_mutated_files_load_or_raise_input_error(tmp_path):
    path = write_goal(tmp_path, SCHEDULE)
    fragments = b"\n", b"}", b"{", b" ", b"-1", b"7", b"9" * 19, b"/*", b" requires ", b"\xc3\xa9"

    assert 0 < count_accepted_mutations(path, path, fragments, 300) < 300
