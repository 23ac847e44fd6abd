"""Run a saved scenario again with observers, and check that it reproduces the saved result."""

from rascnet.engine.simulation import Simulation
from rascnet.explanation.findings import Rerun, Selection
from rascnet.results.result import Result
from rascnet.results.tables import build_result
from rascnet.scenario.builder import LoadedScenario, ResolvedScenario
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.scenario.runner import ProgressCallback, Runner, load_engine
from rascnet.scenario.simulator import Simulator

RUN_AGAIN = "Run scenario.toml again, and explain that run"
_COMPARED_COLUMNS = {
    "exact_flows": ("flows.csv", ["start_ps", "fct_ps"]),
    "clients": ("clients.csv", ["operations", "max_ns"]),
    "links": ("links.csv", ["bytes", "packets", "drops"]),
}


class RerunError(Exception):
    """The saved result cannot be reproduced. The message is the reason."""


def observe_rerun(
    saved: Result,
    resolved: ResolvedScenario,
    selection: Selection,
    progress: ProgressCallback | None,
) -> Rerun:
    """Simulate `resolved`, check it against `saved`, and return the observations."""
    loaded, simulator = load_engine(resolved)
    rerun = _attach_observer(resolved, loaded, simulator, selection)

    def on_progress(fraction: float) -> None:
        rerun.on_pause()
        if progress:
            progress(fraction)

    raw = Runner(resolved, loaded, simulator, on_progress, rerun.probes).run_to_end()
    if raw.cause == INTERRUPTED:
        raise KeyboardInterrupt
    _check_tables(saved, build_result(resolved, raw))
    rerun.finish()
    return rerun


def _attach_observer(
    resolved: ResolvedScenario, loaded: LoadedScenario, simulator: Simulator, selection: Selection
) -> Rerun:
    if isinstance(simulator, Simulation):
        from rascnet.explanation.packet_rerun import PacketRerun

        return PacketRerun(resolved, simulator, loaded.operations, selection)
    from rascnet.explanation.fluid_rerun import FluidRerun
    from rascnet.fluid.simulation import FluidSimulation

    assert isinstance(simulator, FluidSimulation)
    return FluidRerun(resolved, simulator, selection)


def _check_tables(saved: Result, rerun: Result) -> None:
    """Raise RerunError unless `rerun` has exactly the times and counts of `saved`."""
    for attribute, (file_name, columns) in _COMPARED_COLUMNS.items():
        old, new = getattr(saved, attribute), getattr(rerun, attribute)
        if old is None or old.is_empty():  # The runs of a load curve save no flows.
            continue
        if new is None or not old.select(columns).equals(new.select(columns)):
            raise RerunError(f"a rerun gave a different {file_name}. {RUN_AGAIN}")
