"""Tiered capacity: convert between raw capacity and the capacity at each availability tier."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from numpy.typing import NDArray

from rascnet.allocation.highs import check_solver_status
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.io.files import read_toml
from rascnet.specs import Parameters, option

MAX_TIERS = 32
MAX_AMOUNT = 1e18
EXAMPLE_PLAN_NAME = "example"
"""Accepted instead of a plan's path, to select the example of Huang and others."""
_EXAMPLE_TIERS = {
    "designated": [0.5, 0.15, 0, 0.15, 0.2, 0],
    "inflation": [1, 1.2, 1.4, 1.6, 1.8, 2],
    "oversubscription": [
        [0.03, 0.05, 0.02, 0.10, 0.20, 0.25],
        [0, 0.10, 0, 0.10, 0, 0.25],
        [0, 0, 0.09, 0.10, 0.20, 0.25],
        [0, 0, 0, 0.22, 0, 0.25],
        [0, 0, 0, 0, 0.20, 0.25],
        [0, 0, 0, 0, 0, 0.25],
    ],
}
Amount = Annotated[float, pydantic.Field(ge=0, le=MAX_AMOUNT)]
_Factor = Annotated[float, pydantic.Field(ge=0, le=1000)]


class Tiers(Parameters):
    """The tiers of one resource, highest first."""

    availability: list[Annotated[float, pydantic.Field(ge=0.001, le=1)]] | None = option(
        None, "Availability SLO of each tier, as a fraction of time"
    )
    inflation: list[Annotated[float, pydantic.Field(ge=1, le=1000)]] | None = option(
        None, "Reciprocal of each tier's availability; an alternative to availability"
    )
    oversubscription: list[list[_Factor]] | None = option(
        None, "Extra capacity of the column's tier per unit designated to the row's tier"
    )
    designated: list[_Factor] | None = option(
        None, "Fraction of raw capacity designated to each tier; by default, all to tier 1"
    )
    raw: Amount | None = option(None, "Raw capacity to convert to tiered capacity")
    demand: list[Amount] | None = option(None, "Each tier's demand, to convert to raw capacity")

    @pydantic.model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if (self.availability is None) == (self.inflation is None):
            raise InputError(
                "specify exactly one of availability and inflation, with one value per tier"
            )
        count = len(self.slo)
        if not 1 <= count <= MAX_TIERS:
            raise InputError(f"the number of tiers must be 1 to {MAX_TIERS}, got {count}")
        for name in ("designated", "demand", "oversubscription"):
            if (values := getattr(self, name)) is not None and len(values) != count:
                raise InputError(f"{name} has {len(values)} entries, but there are {count} tiers")
        for tier, row in enumerate(self.oversubscription or [], 1):
            if len(row) != count:
                raise InputError(
                    f"oversubscription: row {tier} has {len(row)} values, expected {count}"
                )
            if any(row[: tier - 1]):
                raise InputError(
                    f"oversubscription: row {tier} gives a bonus to a higher tier. "
                    "Values below the diagonal must be 0"
                )
        if self.designated and abs(sum(self.designated) - 1) > 1e-6:
            raise InputError(
                f"designated: the fractions add up to {sum(self.designated):g}, expected 1"
            )
        return self

    @property
    def slo(self) -> NDArray[np.float64]:
        return np.array(self.availability or 1 / np.array(self.inflation or []))

    @property
    def matrix(self) -> NDArray[np.float64]:
        """Capacity of the column's tier per raw unit designated to the row's tier."""
        return np.array(np.diag(self.inflation or 1 / self.slo) + (self.oversubscription or 0.0))

    def compute_tiered_capacity(self, raw: float) -> NDArray[np.float64]:
        fractions = np.array(self.designated or np.eye(len(self.slo))[0])
        return np.array(raw * fractions @ self.matrix)

    def compute_min_designation(self, demand: list[float]) -> NDArray[np.float64]:
        """Return the raw amount per tier that satisfies `demand` with the minimum total."""
        from scipy.optimize import linprog

        unit = max(demand) or 1.0
        result = linprog(np.ones(len(demand)), -self.matrix.T, -np.array(demand) / unit)
        check_solver_status(result)
        return np.array(np.maximum(result.x, 0) * unit)

    def apply_overrides(self, values: dict[str, Any]) -> Self:
        """Return a validated copy in which each entry of `values` that is not None is applied."""
        return self.check(self.model_dump() | {k: v for k, v in values.items() if v is not None})

    def compute_capacities(self) -> dict[str, Any]:
        """Return the tier multipliers, and the results for `raw` and `demand` if they are set."""
        capacities: dict[str, Any] = {
            "availability": self.slo,
            "multiplier": self.compute_tiered_capacity(1),
        }
        if self.raw is not None:
            capacities["tiered"] = self.compute_tiered_capacity(self.raw)
        if self.demand is not None:
            amounts = self.compute_min_designation(self.demand)
            capacities |= {
                "demand": np.array(self.demand),
                "raw": amounts.sum(),
                "designated": amounts,
            }
            capacities["delivered"] = amounts @ self.matrix
        round_values = np.vectorize(lambda value: float(f"{value:.13g}"))
        return {key: round_values(values).tolist() for key, values in capacities.items()}


@dataclass(frozen=True)
class TierPlan:
    common: Tiers
    resources: dict[str, Tiers] = field(default_factory=dict)
    """Tiers of the resources that differ from `common`."""

    @classmethod
    def read_file(cls, path: Path | str) -> Self:
        if str(path) == EXAMPLE_PLAN_NAME:
            return cls(Tiers.check(_EXAMPLE_TIERS))
        document = read_toml(Path(path))
        with add_error_context(path):
            document = _lowercase_keys(document)
            resource_tables = _lowercase_keys(document.pop("resources", {}))
            plan = cls(Tiers.check(document))
            for name, values in resource_tables.items():
                with add_error_context(f"resources.{name}"):
                    if keys := _lowercase_keys(values).keys() & {"availability", "inflation"}:
                        raise InputError(
                            f"{min(keys)} applies to all resources. Move it to the top level"
                        )
                    plan.resources[name] = Tiers.check(document | _lowercase_keys(values))
        return plan

    def get_tiers(self, resource: str) -> Tiers:
        return self.resources.get(resource, self.common)

    def list_unknown_resource_notes(self, names: Iterable[str]) -> list[str]:
        """Return a note for each of `names` for which the plan has no table."""
        return [
            f"The plan has no [resources.{name}], so {name} uses its common tiers."
            for name in names
            if name and name not in self.resources
        ]

    def compute_quotas(self, raw: dict[str, float]) -> NDArray[np.float64]:
        """Return the admission quota by tier and resource, given each resource's `raw` capacity."""
        if unknown_names := self.resources.keys() - raw.keys():
            raise create_unknown_name_error("resource", min(unknown_names), raw)
        return np.stack(
            [self.get_tiers(name).compute_tiered_capacity(amount) for name, amount in raw.items()],
            axis=1,
        )


def _lowercase_keys(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"each resource needs a table such as [resources.cpu], got {table!r}")
    return {key.lower(): value for key, value in table.items()}
