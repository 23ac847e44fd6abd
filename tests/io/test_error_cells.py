"""A spreadsheet error value starts with #, but is rejected instead of skipped as a comment."""

from pathlib import Path

import pytest
from helpers import assert_rejected, cli_json

READERS = {
    "flows": ("workload", "f.txt", "src,dst,bytes\n0,1,5\n{},,\n"),
    "csv trace": ("workload", "storage:trace=f.txt", "op\nr\n{}\n"),
    "mqsim": ("workload", "storage:trace=f.txt,time_unit=us", "7 0 8 1 0\n\n{} 0 8 1 0\n"),
    "msr": ("workload", "storage:trace=f.txt", '1,w,0,Read,0,9,9\n\n"{}",w,0,Read,0,9,9\n'),
    "cdf": ("workload", "poisson:sizes=f.txt,duration=10us", "10 0\n20 0.5\n{} 0.7\n30 1\n"),
    "htsim": ("workload", "f.txt", "Nodes 2\nConnections 1\n0->1 start 0 size 9 {}\n"),
    "cables": ("topology", "f.txt", "a,b\n0,1\n{},\n"),
    "anynet": ("topology", "f.txt", "router 0 node 0\nrouter 0 node 1\n{} 0 node 2\n"),
}


@pytest.mark.parametrize("reader", READERS)
def test_error_cell_is_rejected_with_its_line_and_comment_is_skipped(reader):
    command, spec, text = READERS[reader]
    for cell in ("#VALUE!", "#N/A", "#DIV/0!", "#NAME?", "#WERT!"):
        Path("f.txt").write_text(text.format(cell))
        assert f"f.txt:3: {cell} is a spreadsheet error" in assert_rejected(command, spec)
    for comment in ("# N/A", "#Note!", "#NVMe", "####", "# was #REF!"):
        Path("f.txt").write_text(text.format(comment))
        assert cli_json(command, spec)
