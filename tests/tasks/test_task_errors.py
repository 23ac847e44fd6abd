"""Each invalid task graph gives one error that names its ranks and operations."""

import numpy as np
import pytest
from helpers import assert_rejected

import rascnet
from rascnet import InputError
from rascnet.tasks.analysis.schedule import Schedule
from rascnet.tasks.collectives.spec import CollectiveSpec
from rascnet.tasks.graph import COLLECTIVE, SEND, TaskGraph, create_operations

HEADER = "rank,id,kind,peer,bytes,after,tag,group,duration"


def write_tasks(directory, rows):
    path = directory / "tasks.csv"
    path.write_text("\n".join([HEADER, *rows.split()]))
    return f"tasks:{path},eager=1kB"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            "1,a,compute,,,b,,,1us 1,b,compute,,,a,,,1us",
            'rank 1 has a dependency cycle: compute "a" (tasks.csv:2) depends on compute "b" '
            "(tasks.csv:3), which depends on the first",
        ),
        (
            "0,a,receive,1 0,b,send,1,9,a 1,c,receive,0 1,d,send,0,9,c",
            'receive "a" from rank 1 with tag 0 (tasks.csv:2) of rank 0 waits for send "d" to rank '
            '0 with tag 0 (tasks.csv:5) of rank 1, which waits for receive "c"',
        ),
        (
            "0,a,send,1,2kB 0,b,receive,1,,a 1,c,send,0,2kB 1,d,receive,0,,c",
            'of rank 0 waits for receive "d"',
        ),
        (
            "0,a,barrier 0,b,send,1,9,a 1,c,receive,0 1,d,barrier,,,c",
            'barrier "a" (tasks.csv:2) of rank 0 waits for barrier "d" (tasks.csv:5) of rank 1',
        ),
        ("0,a,barrier,,,a", 'barrier "a" (tasks.csv:2) depends on itself'),
        (
            "0,a,send,1,9 0,b,send,1,9 1,c,receive,0",
            'rank 0: send "b" to rank 1 with tag 0 (tasks.csv:3) has no matching receive',
        ),
        (
            "0,a,send,1,9,,4 1,c,receive,0,,,5",
            "from rank 0 with tag 5 (tasks.csv:3) has no",
        ),
        (
            "0,a,receive,-1",
            "from any rank with tag 0 (tasks.csv:2) has no matching send",
        ),
        (
            "0,a,all-reduce,,8 1,b,all-reduce,,9",
            'all-reduce "a" (tasks.csv:2) of rank 0 and all-reduce "b" (tasks.csv:3) of rank 1 '
            "are both number 1 of their group, but have size_bytes 8 and 9",
        ),
        ("0,a,barrier 1,b,barrier 1,c,barrier", "number 2 of its group, but rank 0 has only 1"),
        ("2,a,barrier,,,,,0-1", "of rank 2 is on a group that does not contain that rank"),
        ("2,a,barrier,,,,,2+2", "contains rank 2 twice"),
        ("1,a,barrier,,,,,0-999999999", "must list distinct ranks from 0 to 1"),
        ("0,a,send,-1,9", "peer must be 0 to 0, got -1"),
        ("0,a,send,0", "tasks.csv:2: send requires a value for bytes"),
        ("0,a,barrier,0", "tasks.csv:2: peer does not apply to barrier"),
        ("0,a,sleep", 'kind: "sleep" is unknown'),
        ("0,a,barrier 0,a,barrier", 'tasks.csv:3: the id "a" is not unique in its rank'),
        ("0,a,barrier 1,b,barrier,,,a", 'after: rank 1 has no operation with the id "a"'),
        ("9,a,barrier", "10 ranks require as many hosts, got 4"),
    ],
)
def test_invalid_graph_is_rejected_before_the_run(tmp_path, rows, expected):
    assert expected in assert_rejected("workload", write_tasks(tmp_path, rows), "-t", "torus:4")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            "0,a,receive,1 0,b,send,1,9,a 0,c,send,1,9,a 1,d,receive,0 1,e,receive,0 "
            "1,f,send,0,9,d",
            'rank 0 waits in receive "a" from rank 1 with tag 0 (tasks.csv:2); rank 1 waits in '
            'receive "d"',
        ),
        (
            "0,a,broadcast,,9,b 0,b,receive,1 1,c,broadcast,,9 1,d,send,0,9,c",
            'rank 1 waits in broadcast "c" (tasks.csv:4)',
        ),
        (
            "0,a,send,1,9,,1 0,b,send,1,9,,1 1,c,receive,0,,,1 1,d,receive,-1,,,2",
            "any rank with tag 2",
        ),
    ],
)
@pytest.mark.parametrize(
    ("run_options", "other_workloads"),
    [
        ({"engine": "fluid", "stack": "ecmp/maxmin"}, []),
        ({"until": "1s"}, []),
        ({}, ["memory:background=true"]),
    ],
)
def test_deadlock_is_an_input_error(tmp_path, rows, expected, run_options, other_workloads):
    workloads = [write_tasks(tmp_path, rows), *other_workloads]

    with pytest.raises(InputError, match="deadlock") as error:
        rascnet.run(topology="torus:4", workload=workloads, **run_options)

    assert expected in str(error.value)


def test_shared_program_is_validated_for_each_rank():
    operations = create_operations(1, kind=SEND, peer=1)

    with pytest.raises(InputError, match="rank 0: send #0 to rank 1 with tag 0 has no matching"):
        Schedule(TaskGraph(3, operations, rank_programs=np.zeros(3, int)))


def test_collective_must_have_the_size_of_its_group():
    graph = TaskGraph(
        4,
        create_operations(1, kind=COLLECTIVE),
        groups=[np.arange(4).reshape(2, 2)],
        collectives=[CollectiveSpec("barrier", 4, 0)],
        rank_programs=np.zeros(4, int),
    )

    with pytest.raises(InputError, match="member_count=4, but its group has 2 ranks"):
        Schedule(graph)
