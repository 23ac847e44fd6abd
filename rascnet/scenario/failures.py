"""The failure schemes of `--fail`, and their conversion to the engine's faults."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.records import NEVER
from rascnet.engine.settings import Fault
from rascnet.errors import InputError, add_error_context
from rascnet.scenario.config import MAX_LOSS_PROBABILITY
from rascnet.specs import Registry, Scheme, Spec, option
from rascnet.topology.model import Topology
from rascnet.topology.naming import lookup_node_indices, parse_node_list
from rascnet.units import BitsPerSecond, Fraction, Picoseconds

MAX_FAILURES = 1000
_RNG_STREAM = 1 << 20
"""The part of the seed that separates random failures from other random choices."""


class Failure(Scheme):
    at: Picoseconds = option("0s", "Start time. A failure at 0 is excluded from the initial routes")
    repair: Picoseconds | None = option(None, "Repair time. By default, the failure is permanent")
    rate: BitsPerSecond | None = option(
        None, "Degrade the links to this rate instead of disabling them"
    )
    delay: Picoseconds = option("100us", "Detection delay of routing and rate control")
    loss: Fraction | None = option(
        None, "Drop packets with this probability for the whole run, instead of disabling the links"
    )

    def select_cables(self, topology: Topology, rng: np.random.Generator) -> NDArray[np.int64]:
        raise NotImplementedError


FAILURES: Registry[Failure] = Registry("failure")


@FAILURES.add("link")
class LinkFailure(Failure):
    """The cables between two nodes, in both directions."""

    argument = "between"
    between: str = option(..., "The two end nodes, as A-B")

    def select_cables(self, topology: Topology, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return the cables' indices. Node names may contain dashes, so each split is tried."""
        text, ends = self.between, np.sort(topology.ends)
        for index in (index for index, character in enumerate(text[:1000]) if character == "-"):
            pair = lookup_node_indices(topology, pl.Series([text[:index], text[index + 1 :]]))
            if not pair.has_nulls():
                if len(cables := np.flatnonzero((ends == pair.sort().to_numpy()).all(axis=1))):
                    return cables
                raise InputError(f"no cable joins {text[:index]} to {text[index + 1 :]}")
        raise InputError(
            f'"{text}" is not two of the fabric\'s nodes. Expected a form such as link:3-17'
        )


@FAILURES.add("node")
class NodeFailure(Failure):
    """All the cables of some hosts or switches."""

    argument = "nodes"
    nodes: str = option(..., "A node, or a list such as 0+3+8-15")

    def select_cables(self, topology: Topology, rng: np.random.Generator) -> NDArray[np.int64]:
        nodes = parse_node_list(topology, self.nodes, "node")
        return np.flatnonzero(np.isin(topology.ends, nodes).any(axis=1))


@FAILURES.add("random")
class RandomFailure(Failure):
    """A random fraction, rounded up, of the cables between forwarding nodes."""

    argument = "share"
    share: Fraction = option(..., "Fraction of the cables, such as 5%")

    def select_cables(self, topology: Topology, rng: np.random.Generator) -> NDArray[np.int64]:
        is_eligible = (topology.ends >= topology.host_count).all(axis=1) | topology.hosts_forward
        if not is_eligible.any():
            raise InputError(
                "the fabric has no cable between forwarding nodes. Use link: or node: instead"
            )
        cable_count = math.ceil(is_eligible.sum() * self.share - 1e-9)
        return rng.permutation(np.flatnonzero(is_eligible))[:cable_count]


def parse_failure(text: str) -> Failure:
    with add_error_context("fail"):
        failure = FAILURES.create(Spec.parse(text))
        if failure.repair is not None and failure.repair <= failure.at:
            raise InputError(
                f"{text}: repair must come after the start time. Increase repair= or decrease at="
            )
        if failure.loss is not None:
            _check_loss(text, failure.loss, failure.model_fields_set)
    return failure


def _check_loss(text: str, loss: float, options: set[str]) -> None:
    if conflicts := sorted(options & {"at", "repair", "rate", "delay"}):
        raise InputError(
            f"{text}: loss= lasts for the whole run, so it cannot have {conflicts[0]}=. "
            "Use a separate failure for that"
        )
    if loss > MAX_LOSS_PROBABILITY:
        raise InputError(f"{text}: loss= exceeds the maximum of {MAX_LOSS_PROBABILITY:.0%}")


def build_faults(specs: tuple[str, ...], topology: Topology, seed: int) -> tuple[Fault, ...]:
    """Return the faults of those `specs` that disable links or reduce their rate."""
    return tuple(
        Fault(links, failure.at, failure.repair or NEVER, failure.delay, failure.rate or 0)
        for failure, links in _select_links(specs, topology, seed)
        if failure.loss is None
    )


def apply_link_loss(specs: tuple[str, ...], topology: Topology, seed: int) -> Topology:
    """Return `topology` with the loss probabilities that `specs` set, in place of its own."""
    for failure, links in _select_links(specs, topology, seed):
        if failure.loss is not None:
            loss = (
                np.zeros(len(topology.rate_bps)) if topology.loss is None else topology.loss.copy()
            )
            loss[links] = failure.loss
            topology = replace(topology, loss=loss if loss.any() else None)
    return topology


def _select_links(
    specs: tuple[str, ...], topology: Topology, seed: int
) -> Iterator[tuple[Failure, NDArray[np.int64]]]:
    if len(specs) > MAX_FAILURES:
        raise InputError(
            f"a run is limited to {MAX_FAILURES:,} failures, got {len(specs):,}", option="fail"
        )
    for index, failure in enumerate(map(parse_failure, specs)):
        with add_error_context("fail"):
            cables = failure.select_cables(
                topology, np.random.default_rng([seed, _RNG_STREAM, index])
            )
        yield failure, np.append(2 * cables, 2 * cables + 1)
