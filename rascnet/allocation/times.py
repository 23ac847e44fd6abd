"""Remove floating-point error from the end times of requests."""

import numpy as np
import polars as pl

_TOLERANCE_ULPS = 3
"""Bounds the error of a sum of two scaled decimals. It is below 1 us for Unix timestamps."""
_SIGNIFICANT_DIGITS = 14


def align_end_times(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with each `end_s` moved onto a start time, or a short decimal, that it equals
    but for rounding error.

    In floating point 0.1 + 0.2 exceeds 0.3, so back-to-back requests would otherwise overlap.
    """
    starts_s, ends_s = table["start_s"].to_numpy(), table["end_s"].to_numpy()
    sorted_starts_s = np.sort(starts_s)
    with np.errstate(invalid="ignore"):  # An infinite end gives NaN, and so matches nothing.
        tolerance_s = _TOLERANCE_ULPS * np.spacing(ends_s)
        index = np.searchsorted(sorted_starts_s, ends_s - tolerance_s)
        candidates_s = (
            sorted_starts_s.take(index, mode="clip"),
            table["end_s"].round_sig_figs(_SIGNIFICANT_DIGITS).to_numpy(),
        )
        matches = [np.abs(candidate_s - ends_s) <= tolerance_s for candidate_s in candidates_s]
    return table.with_columns(end_s=np.maximum(np.select(matches, candidates_s, ends_s), starts_s))
