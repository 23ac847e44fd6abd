"""A packet-level simulator of rack fabrics.

result = rascnet.run(topology="torus:4x4x4", stack="tcp", workload="permutation:size=1MB")
result.summary["fct_ns"]["p99"], result.flows
"""

import importlib
from typing import TYPE_CHECKING, Any

from rascnet.errors import InputError
from rascnet.frame_stack import call_with_reserved_stack

if TYPE_CHECKING:
    from rascnet.api import compare, curve, graph, pool, run
    from rascnet.cosim.fabric import Fabric
    from rascnet.explanation.api import explain
    from rascnet.placement.api import capacity, place
    from rascnet.results.result import Result
    from rascnet.services.run import service
    from rascnet.study.comparison import Comparison
    from rascnet.tasks.builder import TaskGraphBuilder

__version__ = "0.2.0"
__all__ = [
    "Comparison",
    "Fabric",
    "InputError",
    "Result",
    "TaskGraphBuilder",
    "capacity",
    "compare",
    "curve",
    "explain",
    "graph",
    "place",
    "pool",
    "run",
    "service",
]

_EXPORT_MODULES = {
    "Comparison": "rascnet.study.comparison",
    "Fabric": "rascnet.cosim.fabric",
    "compare": "rascnet.api",
    "curve": "rascnet.api",
    "Result": "rascnet.results.result",
    "TaskGraphBuilder": "rascnet.tasks.builder",
    "explain": "rascnet.explanation.api",
    "graph": "rascnet.api",
    "capacity": "rascnet.placement.api",
    "place": "rascnet.placement.api",
    "pool": "rascnet.api",
    "run": "rascnet.api",
    "service": "rascnet.services.run",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    """Import the export `name` on first access, to keep start-up fast."""
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'rascnet' has no attribute {name!r}")
    module = call_with_reserved_stack(lambda: importlib.import_module(_EXPORT_MODULES[name]))
    return getattr(module, name)
