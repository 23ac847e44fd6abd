"""Apply every check to a finished run."""

from collections.abc import Callable, Iterator

from rascnet.results.result import Result
from rascnet.results.summary import RunWarning
from rascnet.results.warnings import measurement, stacks, timeouts
from rascnet.results.warnings.evidence import RunEvidence
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import RawResults

_CHECKS: tuple[tuple[str, Callable[[RunEvidence], Iterator[str]]], ...] = (
    ("timeout-dominated", timeouts.check_timeouts),
    ("saturated", measurement.check_saturation),
    ("not-warmed-up", measurement.check_warmup),
    ("classes-do-not-overlap", measurement.check_overlap),
    ("undersampled", measurement.check_sample_counts),
    ("unsuitable-stack", stacks.check_detours_on_tree),
    ("unsuitable-stack", stacks.check_detours_on_rails),
    ("unsuitable-stack", stacks.check_detours_of_operations),
    ("unsuitable-stack", stacks.check_reordering),
)
"""Each check yields a message per affected class or stack. Only its first is reported."""


def list_warnings(resolved: ResolvedScenario, raw: RawResults, result: Result) -> list[RunWarning]:
    evidence = RunEvidence(resolved, raw, result)
    return [
        {"code": code, "message": message}
        for code, check in _CHECKS
        if (message := next(check(evidence), None))
    ]
