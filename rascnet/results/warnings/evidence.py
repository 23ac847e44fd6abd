"""The inputs and counters of a run that several checks read."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rascnet.engine.flow_records import FINISHED, RUNNING
from rascnet.jit import as_array
from rascnet.results.result import Result
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import RawResults


@dataclass(frozen=True)
class RunEvidence:
    resolved: ResolvedScenario
    raw: RawResults
    result: Result

    @functools.cached_property
    def rows(self) -> pl.DataFrame:
        """The rows of the flow table that have started. A running one ends with the run."""
        records, table = self.raw.flows, self.resolved.flows.table
        is_finished = records["state"] == FINISHED
        return table.select(
            *("class", "background", "open_loop", "is_client", "bytes"),
            pl.col("stack").fill_null(self.resolved.scenario.stack),
            start_ps=records["start_ps"].copy(),
            end_ps=np.where(is_finished, records["finish_ps"], self.raw.end_ps),
            ideal_ps=self.raw.ideal_ps,
            timeouts=records["timeouts"].copy(),
        ).filter(is_finished | (records["state"] == RUNNING))

    @functools.cached_property
    def flows(self) -> pl.DataFrame:
        """The measured foreground flows among `rows`, with their `elapsed_ps`."""
        is_measured = pl.col("start_ps").is_between(*self.resolved.scenario.window_ps, "left")
        flows = self.rows.filter(is_measured, background=False, is_client=False)
        return flows.with_columns(elapsed_ps=pl.col("end_ps") - pl.col("start_ps"))

    @functools.cached_property
    def client_classes(self) -> dict[str, dict[str, Any]]:
        """The summary of each foreground class of clients, with some of their parameters.

        `offered_per_s` is 0 unless operations arrive by a Poisson process.
        """
        if self.raw.operations is None:
            return {}
        clients = as_array(self.raw.operations.clients)
        gaps_ps = np.where(clients["mean_gap_ps"] > 0, clients["mean_gap_ps"], np.inf)
        table = self.resolved.flows.table[clients["flow"].copy()].with_columns(
            pl.col("stack").fill_null(self.resolved.scenario.stack),
            timeout_ps=clients["timeout_ps"].copy(),
            offered_per_s=1e12 / gaps_ps,
        )
        by_class = table.filter(background=False).group_by("class", maintain_order=True)
        parameters = by_class.agg(
            pl.min("timeout_ps"), pl.sum("offered_per_s"), pl.max("bytes"), pl.first("stack")
        ).with_columns(uses_datagrams=pl.col("bytes") <= self.resolved.scenario.payload_bytes)
        classes = self.result.summary["classes"]
        return {row["class"]: classes[row["class"]] | row for row in parameters.to_dicts()}
