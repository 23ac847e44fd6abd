"""The base class of paper reproductions, and the claims that they evaluate."""

from pathlib import Path
from typing import ClassVar, NamedTuple

from rascnet.specs import Registry, Scheme


class Claim(NamedTuple):
    claim: str
    published: float | str
    obtained: float | str
    holds: bool


def make_claim(claim: str, published: float | str, obtained: float, holds: bool) -> Claim:
    """Return a `Claim` of built-in types, with `obtained` rounded to 3 decimal places."""
    return Claim(claim, published, round(float(obtained), 3), bool(holds))


def check_within_tolerance(
    claim: str, published: float, obtained: float, tolerance: float
) -> Claim:
    """Return a claim that holds if `obtained` is within relative `tolerance` of `published`."""
    holds = abs(obtained - published) <= tolerance * published
    return make_claim(claim, published, obtained, holds)


class Paper(Scheme):
    tables: ClassVar[tuple[str, ...]] = ()
    """The names of the files that `run_experiments` writes, other than figure-*."""

    def run_experiments(self, directory: Path, jobs: int, force: bool) -> list[Claim]:
        """Run the experiments, write their tables to `directory`, and return the claims.

        `jobs` limits the parallel runs. `force` allows replacing the results of other options.
        """
        raise NotImplementedError

    def save_figures(self, directory: Path) -> None:
        """Draw the figures from the tables that `run_experiments` wrote to `directory`."""


PAPERS: Registry[Paper] = Registry("paper", "rascnet.papers")
