"""The virtual machines of the OLRSA paper's Table I."""

from typing import Any

import numpy as np
import polars as pl

from rascnet.allocation.model import Hardware
from rascnet.allocation.requests.base import REQUESTS, Requests, declare_request_count_option
from rascnet.specs import option

_SLOT_S = 5
_TYPES: dict[str, Any] = {
    "cpu": (2, 10, 16, 3, 6, 13, 1, 2),
    "memory": (1, 4, 12, 9, 20, 36, 1, 4),  # The paper prints 91 for the fourth.
    "storage": (2, 8, 15, 5, 15, 25, 25, 50),
    "kind": ("type1",) * 3 + ("type2",) * 3 + ("type3",) * 2,
}


@REQUESTS.add("olrsa")
class OlrsaRequests(Requests):
    """The eight virtual machine types of Xu and Tian, equally probable, in time slots of 5 s."""

    count: int = declare_request_count_option(500)
    window: int = option(100, "Range of the uniform start time, in slots", ge=1, le=10**9)
    longest: int = option(800, "Maximum of the uniform lifetime, in slots", ge=1, le=10**9)
    pools: bool = option(
        True, "Whether each type is restricted to its own machine kind, if present"
    )

    def generate_table(self, hardware: Hardware, rng: np.random.Generator) -> pl.DataFrame:
        table = pl.DataFrame(_TYPES)[rng.integers(len(_TYPES["cpu"]), size=self.count)]
        starts = np.sort(rng.integers(self.window, size=self.count))
        ends = starts + 1 + rng.integers(self.longest, size=self.count)
        uses_kinds = self.pools and set(_TYPES["kind"]) & set(hardware.kind_names)
        table = table if uses_kinds else table.drop("kind")
        return table.with_columns(start_s=_SLOT_S * starts, end_s=_SLOT_S * ends)
