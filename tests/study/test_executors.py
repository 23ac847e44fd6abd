"""The executor interface, with tasks other than a study's runs."""

import contextlib
import functools
import math
import os

import pytest

from rascnet.study.executors import Task, create_executor, map_in_parallel


@pytest.mark.parametrize("jobs", [1, 2])
def test_map_returns_results_in_argument_order(jobs):
    assert map_in_parallel(math.isqrt, [n * n for n in range(20)], jobs) == list(range(20))


@pytest.mark.parametrize("jobs", [1, 2])
def test_map_raises_exception_of_failed_call(jobs):
    with pytest.raises(ValueError, match="invalid literal"):
        map_in_parallel(int, ["1", "x"], jobs)


def test_dead_workers_are_replaced():
    tasks = {f"exit {status}": Task(functools.partial(os._exit, status)) for status in (1, 2)}
    tasks["sum"] = Task(functools.partial(sum, [1, 2]))

    with contextlib.closing(create_executor(2, None)) as executor:
        results = dict(executor.run_tasks(tasks, lambda *_: None))

    assert results.pop("sum") == 3
    assert [type(result) for result in results.values()] == [ChildProcessError] * 2
