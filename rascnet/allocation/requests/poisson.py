"""Requests with Poisson arrivals."""

from typing import ClassVar

import numpy as np
import polars as pl

from rascnet.allocation.columns import OpenScheme
from rascnet.allocation.model import REQUEST_FIELDS, Hardware, Range
from rascnet.allocation.requests.base import (
    REQUESTS,
    Requests,
    declare_request_count_option,
    declare_seconds_option,
)
from rascnet.allocation.tiers import MAX_TIERS
from rascnet.errors import InputError, create_unknown_name_error
from rascnet.specs import option


class Arrivals(Requests):
    count: int = declare_request_count_option(1000)
    rate: float = option(1, "Arrivals per second", ge=1e-4, le=1e12)
    lifetime_s: float = declare_seconds_option(100, "Mean of the exponential lifetime")

    def generate_times(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        starts = rng.exponential(1 / self.rate, self.count).cumsum()
        return {"start_s": starts, "end_s": starts + rng.exponential(self.lifetime_s, self.count)}


@REQUESTS.add("poisson")
class Poisson(OpenScheme, Arrivals):
    """Poisson arrivals with uniform demands, as in poisson:cpu=1-8,memory=2-32."""

    extra_keys_field: ClassVar[str] = "demands"
    tiers: int = option(1, "Number of tiers, assigned uniformly at random", ge=1, le=MAX_TIERS)
    group: int = option(1, "Number of consecutive requests per group", ge=1, le=1 << 30)
    demands: dict[str, Range] = option({}, "Any RESOURCE=LOW-HIGH; integers if both bounds are")

    def generate_table(self, hardware: Hardware, rng: np.random.Generator) -> pl.DataFrame:
        if not self.demands:
            raise InputError(
                f"at least one demand is required, such as {hardware.resources[0]}=1-8"
            )
        columns = self.generate_times(rng)
        for name, (low, high) in self.demands.items():
            if name in REQUEST_FIELDS or name not in hardware.resources:
                raise create_unknown_name_error(
                    "resource or parameter", name, [*hardware.resources, *type(self).model_fields]
                )
            if low.is_integer() and high.is_integer():
                columns[name] = rng.integers(int(low), int(high) + 1, self.count)
            else:
                columns[name] = rng.uniform(low, high, self.count)
        columns["tier"] = 1 + rng.integers(self.tiers, size=self.count)
        if self.group > 1:
            columns["group"] = np.arange(self.count) // self.group
        return pl.DataFrame(columns)
