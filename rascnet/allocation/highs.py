"""Interpret the status of a HiGHS solve, as SciPy reports it."""

from typing import Any

from rascnet.errors import SolverError

_OPTIMAL, _LIMIT_REACHED = 0, 1
_INFEASIBLE_MESSAGES = ("The problem is infeasible.", "The problem is unbounded or infeasible.")


def is_infeasible(result: Any) -> bool:
    """Return True if HiGHS proved that a model with a bounded objective has no solution.

    SciPy reports status 2 both for this and for a model error, so only the message separates them.
    """
    return str(result.message).startswith(_INFEASIBLE_MESSAGES)


def check_solver_status(result: Any) -> None:
    """Raise `SolverError` unless `result` is optimal, infeasible or stopped at a limit."""
    if result.status not in (_OPTIMAL, _LIMIT_REACHED) and not is_infeasible(result):
        raise SolverError(f"the HiGHS solver failed: {result.message}")
