"""The catalogue of all named schemes, for `rascnet list` and the reference page."""

from typing import Any

import rascnet.services.paper  # noqa: F401  Registers a paper from outside rascnet.papers.
from rascnet.allocation.policies.base import POLICIES
from rascnet.allocation.requests.base import REQUESTS, Requests
from rascnet.allocation.resources.base import RESOURCES, Resources
from rascnet.papers.base import PAPERS
from rascnet.routing.base import ROUTINGS
from rascnet.scenario.failures import FAILURES, Failure
from rascnet.scenario.hardware import load_profiles
from rascnet.scenario.stacks import NAMED_STACKS
from rascnet.scheduling.base import SCHEDULERS
from rascnet.services.base import SERVICES, Service
from rascnet.specs import Registry, Scheme
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.racks import MultiRackScheme
from rascnet.transport.base import TRANSPORTS
from rascnet.workload.base import WORKLOADS, Workload

_REGISTRIES = (
    TOPOLOGIES,
    WORKLOADS,
    ROUTINGS,
    TRANSPORTS,
    SCHEDULERS,
    FAILURES,
    POLICIES,
    RESOURCES,
    REQUESTS,
)
_BASE_SCHEMES: dict[str, type[Scheme]] = {
    "topology": MultiRackScheme,
    "workload": Workload,
    "resource": Resources,
    "request": Requests,
    "failure": Failure,
}


def build_catalog() -> dict[str, dict[str, Any]]:
    """Return each scheme's `summary` and `parameters`, by category and then by name."""
    entries = {
        registry.category: _describe_registry(registry, _BASE_SCHEMES.get(registry.category))
        for registry in _REGISTRIES
    }
    entries["stack"] = {
        name: {"summary": s.spec, "parameters": {}} for name, s in NAMED_STACKS.items()
    }
    entries["hardware"] = {name: _describe_profile(each) for name, each in load_profiles().items()}
    papers = _describe_registry(PAPERS)
    return entries | {"service": _describe_registry(SERVICES, Service), "paper": papers}


def _describe_profile(profile: dict[str, Any]) -> dict[str, Any]:
    flags = (
        f"--{key.replace('_', '-')}" + ("" if value is True else f" {value}")
        for key, value in profile["options"].items()
    )
    sources = (
        f"{key.capitalize()}: {profile[key]}" for key in ("published", "calibrated", "assumed")
    )
    summary = " ".join([profile["summary"], f"It sets `{' '.join(flags)}`.", *sources])
    return {"summary": summary, "parameters": {}}


def _describe_registry(registry: Registry[Any], base: type[Scheme] | None = None) -> dict[str, Any]:
    """Describe the schemes of `registry`. Parameters inherited from `base` are under "(all)"."""
    common = _describe_parameters(base) if base else {}
    entries = {
        name: {
            "summary": scheme.get_summary(),
            "parameters": {
                k: v for k, v in _describe_parameters(scheme).items() if v != common.get(k)
            },
        }
        for name, scheme in sorted(registry.schemes.items())
    }
    for name, preset in registry.presets.items():
        summary = f"{preset['summary']} A preset for {preset['spec']}"
        entries[name] = {"summary": summary, "parameters": {}}
    if common:
        summary = f"Every {registry.category} also accepts these parameters."
        entries["(all)"] = {"summary": summary, "parameters": common}
    return entries


def _describe_parameters(scheme: type[Scheme]) -> dict[str, Any]:
    return {
        name: {"default": None if field.is_required() else field.default, "help": field.description}
        for name, field in scheme.model_fields.items()
    }
