"""The worked example of the tiered-capacity disclosure, by Huang and others."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rascnet.io.frames import write_csv
from rascnet.papers.base import PAPERS, Claim, Paper

_MULTIPLIER = [0.515, 0.22, 0.01, 0.338, 0.5, 0.25]
_TIERED = [515.0, 220.0, 10.0, 338.0, 500.0, 250.0]
_RAW = 1000.0


@PAPERS.add("tiered-capacity")
class TieredCapacity(Paper):
    """Conversion from raw capacity to six tiers, and from tiered demand to raw capacity."""

    tables: ClassVar = ("tiers.csv",)

    def run_experiments(self, directory: Path, jobs: int, force: bool) -> list[Claim]:
        from rascnet.allocation.tiers import EXAMPLE_PLAN_NAME, TierPlan

        tiers = TierPlan.read_file(EXAMPLE_PLAN_NAME).common
        tiered = tiers.compute_tiered_capacity(_RAW)
        designated = tiers.compute_min_designation(_TIERED)
        table = {"availability": tiers.slo, "tiered": tiered, "designated": designated}
        write_csv(pl.DataFrame(table).with_row_index("tier", 1), directory / "tiers.csv")
        return [
            _check_equal("The capacity multiplier", _MULTIPLIER, tiers.compute_tiered_capacity(1)),
            _check_equal("Tiered capacity from 1,000 raw units", _TIERED, tiered),
            _check_equal("Raw capacity from that tiered demand", _RAW, designated.sum()),
            _check_equal(
                "Designation for that demand", tiers.designated or [], designated / designated.sum()
            ),
        ]


def _check_equal(claim: str, published: ArrayLike, obtained: ArrayLike) -> Claim:
    published_text, obtained_text = (
        " ".join(f"{value:g}" for value in np.atleast_1d(values).astype(float).round(9))
        for values in (published, obtained)
    )
    return Claim(claim, published_text, obtained_text, published_text == obtained_text)
