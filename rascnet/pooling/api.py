"""One capacity search from Python, for `rascnet.pool`."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rascnet.io.output_directory import open_output_directory
from rascnet.pooling.options import Pooling
from rascnet.pooling.results import POOLING_FILES, PoolingResult, run_pooling
from rascnet.scenario.inputs import hide_temporary_paths


def size_resource(
    file: Path | str | None, overrides: Mapping[str, Any], *, force: bool, plot: bool
) -> PoolingResult:
    """Run the search that `file` and `overrides` specify, and save it if they have `out`."""
    known_keys = dict.fromkeys([*Pooling.model_fields, "out", "no_plot"])
    values = Pooling.merge_with_file(file, known_keys, overrides)
    out, no_plot = values.pop("out", None), values.pop("no_plot", False)
    pooling = Pooling.check(values)
    with ExitStack() as stack:
        if out:  # Reject an occupied directory before the search.
            fingerprint = pooling.compute_fingerprint()
            stack.enter_context(open_output_directory(out, fingerprint, POOLING_FILES, force=force))
        with hide_temporary_paths():
            result = run_pooling(pooling)
        if out:
            result.save(out, force=force, plot=plot and not no_plot)
    return result
