"""Base classes and registry of placement policies."""

from typing import ClassVar

from rascnet.allocation.model import Problem
from rascnet.allocation.records import Chooser, Cluster
from rascnet.allocation.run import Allocation, AllocationRun, ProgressCallback
from rascnet.specs import Registry, Scheme


class Policy(Scheme):
    uses_routing: ClassVar[bool] = True
    """Whether the result may depend on the routing, or on link rates that no request reserves."""

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        """Return the hooks that select nodes. By default, the first feasible node is selected."""
        return Chooser()

    def allocate_requests(
        self, problem: Problem, progress: ProgressCallback | None = None
    ) -> Allocation:
        """Place all requests of `problem`. Only an offline policy needs to override this method."""
        return AllocationRun(problem, self.install, progress).simulate_requests()

    def uses_seed(self, problem: Problem) -> bool:
        """Return True if the result may depend on `problem.seed`."""
        return True

    def find_unused_parameters(self, problem: Problem) -> dict[str, str]:
        """Return the parameters that have no effect on `problem`, each with the reason."""
        return {}


class DeterministicPolicy(Policy):
    """A policy that reads neither the seed nor the routing."""

    uses_routing: ClassVar[bool] = False

    def uses_seed(self, problem: Problem) -> bool:
        return False


POLICIES: Registry[Policy] = Registry("policy", "rascnet.allocation.policies")
