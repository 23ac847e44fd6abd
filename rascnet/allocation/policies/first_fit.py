"""First fit."""

from rascnet.allocation.policies.base import POLICIES, DeterministicPolicy


@POLICIES.add("first-fit")
class FirstFit(DeterministicPolicy):
    """The feasible node with the lowest index."""
