"""The options of `rascnet pool`, and the two placements that it compares."""

from typing import Annotated, Any, Self

import pydantic

from rascnet.allocation.resources.base import SCALE_SUFFIX
from rascnet.errors import InputError
from rascnet.placement.options import ALL_NODES, Placement
from rascnet.specs import AnyCase, Spec, option
from rascnet.units import Fraction, parse_fraction

CURRENT_ACCEPTANCE = "current"
"""Selects the acceptance of the unpooled resources at their given capacity."""
PLACE_ONLY_OPTIONS = ("front", "timeline", "workload", "rank_demand", "engine")


def _parse_acceptance(value: Any) -> str:
    text = str(value).strip().lower()
    if text != CURRENT_ACCEPTANCE and not parse_fraction(text):
        raise InputError(f'"{value}" must be above 0 and at most 1, or {CURRENT_ACCEPTANCE}')
    return text


class Pooling(Placement):
    resource: Annotated[str, AnyCase] = option("memory", "Resource to scale and to pool")
    acceptance: Annotated[str, pydantic.BeforeValidator(_parse_acceptance)] = option(
        "1",
        f"Required fraction of accepted requests, or {CURRENT_ACCEPTANCE} for that of the given "
        "resources without pooling",
    )
    steps: int = option(
        32, "Number of capacities that the search scans before it bisects", ge=0, le=10_000
    )
    stall: Fraction = option(
        0.2, "Fraction of a tenant's time spent waiting for the resource when all of it is local"
    )

    @pydantic.model_validator(mode="after")
    def _reject_place_only_options(self) -> Self:
        for name in PLACE_ONLY_OPTIONS:
            if getattr(self, name) != Placement.model_fields[name].default:
                reason = "does not apply to a capacity search. Use it with `place pooled.toml`"
                raise InputError(reason, option=name)
        return self

    def create_pooled_placement(self) -> Placement:
        return self._create_placement(pool=(*self._list_other_pooled(), self.resource))

    def create_unpooled_placement(self) -> Placement:
        """Return the baseline. `pool_size` applies to it only if other resources are shared."""
        other_pooled = self._list_other_pooled()
        return self._create_placement(
            pool=other_pooled,
            pool_size=self.pool_size if other_pooled or self.remote else ALL_NODES,
            simulate=False,
            wire=None,
        )

    def _list_other_pooled(self) -> tuple[str, ...]:
        return tuple(name for name in self.pool if name != self.resource)

    def _create_placement(self, **overrides: Any) -> Placement:
        values = {name: getattr(self, name) for name in Placement.model_fields}
        return Placement.check(values | overrides)


def set_resource_scale(placement: Placement, resource: str, factor: float) -> Placement:
    """Return a copy of `placement` whose resources have `RESOURCE_scale=factor`."""
    spec = Spec.parse(placement.resources).with_options({resource + SCALE_SUFFIX: repr(factor)})
    return placement.model_copy(update={"resources": str(spec)})
