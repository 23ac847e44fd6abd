"""The requests of the Radar paper."""

from typing import Any

import numpy as np
import polars as pl

from rascnet.allocation.model import Hardware
from rascnet.allocation.requests.base import (
    REQUESTS,
    Requests,
    declare_request_count_option,
    declare_seconds_option,
)
from rascnet.allocation.requests.poisson import Arrivals
from rascnet.allocation.resources.radar import RADAR_RESOURCES
from rascnet.specs import option

_LIMITS_PS = {
    "latency_cpu_memory": (500_000, 900_000),
    "latency_cpu_accelerator": (10**6, 10**8),
    "latency_memory_accelerator": (10**6, 10**8),
}


@REQUESTS.add("radar")
class RadarBatch(Requests):
    """The batch of Radar's static scenario: a quarter heavy in each resource, a quarter uniform."""

    count: int = declare_request_count_option(30)
    limits: bool = option(False, "Whether requests have the latency limits of case S4")

    def generate_times(self, rng: np.random.Generator) -> dict[str, Any]:
        return {"start_s": np.zeros(self.count), "end_s": rng.uniform(1, 100, self.count)}

    def generate_table(self, hardware: Hardware, rng: np.random.Generator) -> pl.DataFrame:
        columns = self.generate_times(rng)
        heavy_resource = rng.integers(len(RADAR_RESOURCES) + 1, size=self.count)
        for index, name in enumerate(RADAR_RESOURCES):
            is_light = (heavy_resource != index) & (heavy_resource < len(RADAR_RESOURCES))
            columns[name] = rng.integers(
                np.where(heavy_resource == index, 40, 10), np.where(is_light, 41, 81)
            )
        if self.limits:
            for name, bounds_ps in _LIMITS_PS.items():
                columns[name] = rng.integers(*bounds_ps, self.count)
        return pl.DataFrame(columns)


@REQUESTS.add("radar-dynamic")
class RadarArrivals(Arrivals, RadarBatch):
    """Radar's requests, with the Poisson arrivals of its dynamic scenario."""

    count: int = declare_request_count_option(1_500_000)
    rate: float = option(1.5, "Arrivals per second", ge=1e-4, le=1e12)
    lifetime_s: float = declare_seconds_option(1000, "Mean of the exponential lifetime")
