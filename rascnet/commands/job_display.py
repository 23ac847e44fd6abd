"""The terminal summary of task graphs."""

import itertools
from collections.abc import Mapping
from typing import Any

from rascnet.commands.display import format_time_cell, print_table
from rascnet.io.text_table import format_number, format_percentage

_MAX_CLASSES = 40


def print_jobs(summary: Mapping[str, Any]) -> None:
    """Print one row for each class of `summary` that has ranks."""
    classes = ((name, each) for name, each in summary["classes"].items() if "ranks" in each)
    rows = [_format_class(*item) for item in itertools.islice(classes, _MAX_CLASSES)]
    header = [key for key in rows[0] if any(row[key] != "-" for row in rows)]
    print_table(header, [[row[key] for key in header] for row in rows])


def _format_class(name: str, entry: Mapping[str, Any]) -> dict[str, str]:
    cells = {
        "class": name,
        "ranks finished": f"{entry['finished_ranks']:,}/{entry['ranks']:,}",
        "iteration": format_time_cell(entry["iteration_ns"]),
        "bus Gb/s": format_number(entry["bus_bandwidth_gbps"], 4),
    }
    compute_ns, exposed_ns = entry["compute_ns"], entry["exposed_communication_ns"]
    critical_ns = entry["critical_communication_ns"]
    path_ns = critical_ns + entry["critical_compute_ns"] if compute_ns else 0
    return cells | {
        "compute": format_time_cell(compute_ns or None),
        "exposed communication": format_time_cell(exposed_ns if compute_ns else None),
        "critical path": f"{format_percentage(critical_ns / path_ns)} communication"
        if path_ns
        else "-",
    }
