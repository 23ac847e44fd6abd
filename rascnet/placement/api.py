"""Allocation from Python: `rascnet.place` and `rascnet.capacity`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rascnet.allocation.tiers import EXAMPLE_PLAN_NAME, TierPlan
from rascnet.io.output_directory import open_output_directory
from rascnet.placement.options import Placement
from rascnet.placement.results import PLACEMENT_FILES, PlacementResult, run_placement
from rascnet.scenario.inputs import convert_to_specs, hide_temporary_paths


def place(
    file: Path | str | None = None,
    *,
    out: Path | str | None = None,
    force: bool = False,
    plot: bool = True,
    **options: Any,
) -> PlacementResult:
    """Place requests, with the long options of `rascnet place` as keywords.

    `resources` and `requests` may be tables. `file` is a TOML file of options.
    Results are saved only if `out` names a directory; `force` allows replacing other results there.
    """
    placement = Placement.check(
        Placement.merge_with_file(file, Placement.model_fields, convert_to_specs(options))
    )
    with ExitStack() as stack:
        if out:  # Reject an occupied directory before the run.
            fingerprint = placement.compute_fingerprint()
            stack.enter_context(
                open_output_directory(out, fingerprint, PLACEMENT_FILES, force=force)
            )
        with hide_temporary_paths():
            result = run_placement(placement)
        result.summary["notes"] += placement.list_plot_notes(plot)
        if out:
            result.save(out, force=force, plot=plot)
    return result


def capacity(
    plan: Path | str = EXAMPLE_PLAN_NAME,
    *,
    raw: float | None = None,
    demand: Sequence[float] | None = None,
    resource: str = "",
) -> dict[str, Any]:
    """Return the output of `rascnet capacity --json` for one `resource` of the tier `plan`."""
    overrides = {"raw": raw, "demand": None if demand is None else list(demand)}
    tier_plan, name = TierPlan.read_file(plan), resource.lower()
    notes = tier_plan.list_unknown_resource_notes([name])
    capacities = tier_plan.get_tiers(name).apply_overrides(overrides).compute_capacities()
    return capacities | {"notes": notes} if notes else capacities
