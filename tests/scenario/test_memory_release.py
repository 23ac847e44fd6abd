"""Repeated simulations in one process do not accumulate engines."""

import gc
import weakref

import pytest
import simpy

import rascnet
from rascnet.engine.simulation import Simulation

SCENARIO = {"topology": "star:3", "stack": "tcp", "workload": "incast:size=1kB"}
RUN_COUNT = 6


@pytest.fixture
def live_engine_counts(monkeypatch):
    """The number of engines in memory after each is built, without automatic collection."""
    engines, counts, initialize = weakref.WeakSet(), [], Simulation.__init__

    def initialize_and_count(simulation, *arguments, **keywords):
        initialize(simulation, *arguments, **keywords)
        engines.add(simulation.engine)
        counts.append(len(engines))

    monkeypatch.setattr(Simulation, "__init__", initialize_and_count)
    gc.disable()
    yield counts
    gc.enable()


def test_study_frees_each_engine_before_the_next_run(live_engine_counts):
    rascnet.compare(**SCENARIO, seeds=RUN_COUNT, jobs=1)

    assert live_engine_counts == [1] * RUN_COUNT


def test_retained_results_do_not_retain_engines(live_engine_counts):
    results = [rascnet.run(**SCENARIO) for _ in range(RUN_COUNT)]

    assert live_engine_counts == [1] * len(results)


def test_fabric_in_a_reassigned_variable_is_freed(live_engine_counts):
    for _ in range(RUN_COUNT):
        fabric = rascnet.Fabric(simpy.Environment(), **SCENARIO)
        fabric.env.run()

    assert live_engine_counts == [1] + [2] * (RUN_COUNT - 1)
