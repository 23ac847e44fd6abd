"""Group a flow table's rows into persistent connections."""

import polars as pl

from rascnet.errors import InputError
from rascnet.scenario.config import Scenario
from rascnet.workload.model import Flows

_KEY = ("connection", "src", "dst")


def find_first_rows(table: pl.DataFrame) -> pl.Series:
    """Return, for each flow, the first row of its connection; null if it has none."""
    rows = table.select(_KEY).with_row_index()
    first_row = pl.when(pl.col("connection").is_not_null()).then(pl.first("index").over(_KEY))
    return rows.select(first_row).to_series()


def check_connections(flows: Flows, scenario: Scenario) -> None:
    """Raise InputError if the flows of one connection differ in a property of the connection."""
    table = flows.table
    if not table["connection"].count():
        return
    properties = ["priority", "pull_priority", "weight", "demand_bps", "stack"]
    if scenario.fairness == "class":
        properties.append("class")
    for name in properties:
        if table[name].n_unique() > 1:
            differs = pl.col(name).ne_missing(pl.first(name).over(_KEY))
            rows = table.filter(differs, pl.col("connection").is_not_null())
            if not rows.is_empty():
                flow_id, connection = rows.select("id", "connection").row(0)
                raise InputError(
                    f"flow {flow_id}: its {name.removesuffix('_bps')} differs from that of the "
                    f'first flow on connection "{connection}". '
                    "Make them equal, or use another connection"
                )
