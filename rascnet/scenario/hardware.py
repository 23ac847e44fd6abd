"""Hardware profiles: named defaults for the link, switch and NIC options."""

import contextlib
from collections.abc import Mapping
from typing import Any

import pydantic

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.presets import load_presets
from rascnet.scenario.options import Options
from rascnet.scenario.stacks import parse_stack
from rascnet.specs import Spec
from rascnet.topology.base import TOPOLOGIES

AUTO, NO_PROFILE = "auto", "none"
PROFILE_OPTIONS = (
    *("link", "latency", "mtu", "header"),
    *("switching", "switch_latency", "nic_latency", "credits", "pfc"),
)
"""The options that a profile may set."""
_ANY_MTU_BYTES = 1500


def load_profiles() -> dict[str, dict[str, Any]]:
    return load_presets("topologies/hardware")


def find_preset_profile(topology: object) -> str:
    """Return the profile that the spec `topology` names if it is a preset, or else NO_PROFILE."""
    with contextlib.suppress(InputError):  # Building the topology reports this, with its context.
        preset = TOPOLOGIES.presets.get(Spec.parse(str(topology)).head.lower(), {})
        return str(preset.get("hardware", NO_PROFILE))
    return NO_PROFILE


def resolve_profile_name(values: Mapping[str, Any]) -> str:
    """Return the name of the profile that the options `values` select, or NO_PROFILE."""
    name = str(values.get("hardware", AUTO)).strip().lower()
    if name == AUTO:
        return find_preset_profile(values.get("topology"))
    if name != NO_PROFILE and name not in load_profiles():
        error = create_unknown_name_error("profile", name, [*load_profiles(), NO_PROFILE])
        raise error.with_context("hardware")
    return name


def get_profile_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of the profile that `values` select, except those that would conflict."""
    if (name := resolve_profile_name(values)) == NO_PROFILE:
        return {}
    options = dict(load_profiles()[name]["options"])
    if _has_no_finite_queues(values) or _is_enabled(values.get("credits")):
        options.pop("pfc", None)
    if _has_no_finite_queues(values) or _is_enabled(values.get("pfc")) or values.get("buffer"):
        options.pop("credits", None)
    return options


def _has_no_finite_queues(values: Mapping[str, Any]) -> bool:
    """Return True if `values` select the fluid engine, or a transport with unbounded queues."""
    if str(values.get("engine")).lower() == "fluid":
        return True
    with contextlib.suppress(InputError):  # Resolving the scenario reports this.
        return parse_stack(str(values.get("stack")), _ANY_MTU_BYTES).transport.queue_per_flow
    return False


def _is_enabled(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes", "on")


class ProfileOptions(Options):
    """Options with a `hardware` field, whose profile supplies those that are not specified."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_profile(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {**get_profile_options(values), **values, "hardware": resolve_profile_name(values)}

    @classmethod
    def adjust_saved_values(cls, values: dict[str, Any]) -> None:
        """Remove the values that the saved profile or the defaults would supply anyway.

        A saved file lists every option, which would otherwise override any other profile. A file
        without `hardware` predates profiles, so its topology preset must not select one.
        """
        if "hardware" in values.get("vary", ()) or values.get("hardware") == AUTO:
            return
        name = values.setdefault("hardware", NO_PROFILE)
        inherited = get_profile_options({"hardware": name})
        for key in values.keys() & set(PROFILE_OPTIONS):
            if values[key] == inherited.get(key, cls.model_fields[key].default):
                del values[key]
