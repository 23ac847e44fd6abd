"""The AICB reader."""

import numpy as np
import pytest
from helpers import assert_rejected, cli_json
from trace_files import count_accepted_mutations, list_column, load_trace

from rascnet.errors import InputError
from rascnet.tasks.graph import COLLECTIVE

HEADER = (
    "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 2 pp: 1 vpp: 1 ga: 1 "
    "all_gpus: 8 checkpoints: 0 checkpoint_initiates: 0 pp_comm 0"
)
LAYERS = f"""{HEADER}
2
first\t-1  1000 ALLGATHER 80000    2000 NONE 0              3000 ALLREDUCE 400000        100
second -1  4000 ALLTOALL_EP 4      5000 ALLREDUCE_DP_EP 64  6000 REDUCESCATTER 800000  0"""


def write_aicb(directory, text=LAYERS):
    (directory / "layers.txt").write_text(text)
    return f"aicb:{directory / 'layers.txt'}"


def list_collectives(graph):
    """Return the type, size and sorted groups of each collective operation."""
    return [
        (
            graph.collectives[spec].type,
            graph.collectives[spec].size_bytes,
            graph.groups[group].tolist(),
        )
        for kind, spec, group in zip(
            *(graph.operations[name] for name in ("kind", "collective", "group")), strict=True
        )
        if kind == COLLECTIVE
    ]


def test_phase_and_suffix_select_the_group(tmp_path):
    graph, notes = load_trace(write_aicb(tmp_path))

    data_groups = [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert list_collectives(graph) == [
        ("all-gather", 80000, [[0, 1], [2, 3], [4, 5], [6, 7]]),
        ("all-to-all", 4, [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ("all-reduce", 64, [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("reduce-scatter", 800000, data_groups),
        ("all-reduce", 400000, data_groups),
    ]
    assert not notes


def test_min_forward_raises_only_forward_collectives(tmp_path):
    graph, _ = load_trace(write_aicb(tmp_path) + ",min_forward=4096B")

    assert [size for _, size, _ in list_collectives(graph)] == [80000, 4096, 64, 800000, 400000]


def test_workload_command_counts_one_rank_and_all(tmp_path):
    metrics = cli_json("workload", write_aicb(tmp_path))

    expected = {"calc": 6, "calc_ns": 21000, "collectives": 5, "collective_bytes": 1280068}
    assert metrics["per_rank"] == expected
    assert (metrics["ranks"], metrics["calc"], metrics["collectives"]) == (8, 48, 3 * 4 + 2 * 2)


def test_checkpoint_repeats_the_forward_phases_up_to_the_initiating_layer(tmp_path):
    header = (
        "HYBRID_TRANSFORMER model_parallel_NPU_group: 1 checkpoints: 1 1 checkpoint_initiates: 1 3"
    )
    layers = [f"l -1 1{index} NONE 0 2{index} NONE 0 3{index} NONE 0 0" for index in range(4)]

    graph, _ = load_trace(write_aicb(tmp_path, "\n".join([header, "4", *layers])))

    expected_ns = [10, 11, 12, 13, 11, 12, 23, 33, 22, 32, 21, 31, 20, 30]
    assert list_column(graph, "duration_ps") == (1000 * np.array(expected_ns)).tolist()


def test_micro_file_runs_each_line_on_all_hosts(tmp_path):
    lines = [f"test -1 1 NONE 0 1 NONE 0 1 ALLTOALL {size} 1" for size in (4096, 8192)]

    graph, notes = load_trace(
        write_aicb(tmp_path, "\n".join(["MICRO", "2", *lines])) + ",hosts=4-6"
    )

    assert list_collectives(graph) == [("all-to-all", size, [[0, 1, 2]]) for size in (4096, 8192)]
    assert "all 3 hosts are ranks" in notes
    assert "SimAI runs only the first" in notes


def test_content_that_is_not_modelled_is_noted(tmp_path):
    text = LAYERS.replace(" pp: 1", " pp: 2 mode: 1") + "\nthird -1"

    _, notes = load_trace(write_aicb(tmp_path, text))

    assert "pp: 2 is not modelled" in notes
    assert "the header key mode was ignored" in notes
    assert "lines after the last layer, which were ignored: 1" in notes


def test_bare_path_is_rejected_with_the_spec_to_use(tmp_path):
    assert "Use aicb:PATH" in assert_rejected("workload", write_aicb(tmp_path).partition(":")[2])


@pytest.mark.parametrize(
    ("old", "new", "line", "expected"),
    [
        ("HYBRID_TRANSFORMER_FWD_IN_BCKWD", "HYBRID_DLRM", 1, 'the policy "HYBRID_DLRM" is not'),
        ("all_gpus: 8", "all_gpus: 6", 1, "6 is not a multiple of tp=2 x ep=2"),
        (" ep: 2", "", 1, "the header has no ep"),
        ("ga: 1", "ep: 4", 1, "ep is given twice"),
        ("checkpoints: 0", "checkpoints: 2 1", 1, "expected 2 layer indices, got 1"),
        ("initiates: 0", "initiates: 1 1", 1, "no checkpoint precedes layer 1"),
        ("\n2\n", "\n3\n", 2, "the layer count is 3, but 2 layers follow"),
        ("ALLGATHER", "ALLGATHER_PP", 3, 'forward collective: "ALLGATHER_PP" must be'),
        ("5000", "-5", 4, "-5 is not between 0 and"),
        (" 64 ", " 6.5 ", 4, "6.5 is not an integer"),
        (" 64 ", " ", 4, "a layer has 12 fields, got 11"),
    ],
)
def test_error_names_the_line_and_the_cause(tmp_path, old, new, line, expected):
    with pytest.raises(InputError) as caught:
        load_trace(write_aicb(tmp_path, LAYERS.replace(old, new)))

    assert (caught.value.path.name, caught.value.line) == ("layers.txt", line)
    assert expected in caught.value.reason


def test_mutated_files_load_or_raise_input_error(tmp_path):
    spec = write_aicb(tmp_path)
    fragments = b"\n", b" ", b":", b"-", b"0", b"3", b"9" * 19, b"e400", b"nan", b"_EP"

    assert 0 < count_accepted_mutations(spec, tmp_path / "layers.txt", fragments, 200) < 200
