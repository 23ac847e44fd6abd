"""Experiments whose demand is derived from parameters that a study may vary."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Self

from rascnet.study.experiment import Experiment


class ControlledExperiment(Experiment):
    """An experiment that keeps its demand constant over the points of a study."""

    literal_none_fields: ClassVar[tuple[str, ...]] = ()
    """Fields for which `none` is a value that differs from omitting the option."""

    def get_demand_settings(
        self, experiments: Sequence[Self], varied_fields: Collection[str]
    ) -> dict[str, Any]:
        """Return the settings that give all `experiments` the demand of this reference point."""
        raise NotImplementedError

    def with_demand_settings(self, settings: dict[str, Any]) -> Self:
        """Return a copy with `settings` applied, except where the user has specified them."""
        raise NotImplementedError
