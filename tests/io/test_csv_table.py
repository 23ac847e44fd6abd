"""Parsing of numbers and text in CSV files."""

from pathlib import Path

import polars as pl
import pytest

from rascnet.errors import InputError
from rascnet.io.csv_table import Table
from rascnet.io.frames import convert_to_frame, write_csv


def parse_cell(cell, separator, scale):
    table = Table.parse_csv("t.csv", f'a{separator}b\n"{cell}"{separator}x\n', ["a", "b"])
    return table.parse_integers("a", 0, 10**18, scale)[0]


@pytest.mark.parametrize(
    ("cell", "separator", "scale", "value"),
    [
        ("1e6", ",", 1, 10**6),
        ("2000.0", ",", 1, 2000),
        ("1,250,000", ",", 1, 1_250_000),
        ("1.250.000,5", ";", 10, 12_500_005),
        ("1 250", ";", 1, 1250),
        ("1,250", ";", 1000, 1250),
        ("1.5", ";", 10, 15),
        ("1.5e-06", ",", 10**12, 1_500_000),
        ("0.30000000000000004", ",", 10**12, 3 * 10**11),
        ("999999.999999999999", ",", 10**12, 10**18 - 1),
    ],
)
def test_number_is_parsed_exactly(cell, separator, scale, value):
    assert parse_cell(cell, separator, scale) == value


@pytest.mark.parametrize(
    ("cell", "separator", "scale", "cause"),
    [
        ("1,250", ",", 1, "may be 1250 or a fraction"),
        ("1.250", ";", 1000, "may be 1250 or a fraction"),
        ("1.5", ",", 1, "not an integer"),
        ("1e17", ",", 10**12, "not between"),
        ("9" * 40, ",", 1, "not between"),
        ("-1", ",", 1000, "not between"),
        ("NaN", ",", 1000, "not a finite number"),
    ],
)
def test_ambiguous_or_invalid_number_is_rejected(cell, separator, scale, cause):
    with pytest.raises(InputError, match=f"t.csv:2: a: .*{cause}"):
        parse_cell(cell, separator, scale)


def test_line_numbers_count_titles_blank_lines_and_quoted_newlines():
    table = Table.parse_csv("t.csv", 'Title\na,b\n\n1,"two\nlines"\n# remark\nx,y\n', ["a", "b"])
    with pytest.raises(InputError, match=r"t\.csv:7: ") as error:
        table.parse_integers("a", 0, 9)

    assert (error.value.path, error.value.line) == (Path("t.csv"), 7)


def test_formulas_are_escaped_on_write_and_restored_on_read(tmp_path):
    cells = ["=1+1", "-x", "'=y", "@a", "it's", 'a,"b"']
    write_csv(pl.DataFrame({"a": cells, "b": 1}), tmp_path / "t.csv")
    assert not any(line[0] in "=-@" for line in (tmp_path / "t.csv").read_text().splitlines())
    assert Table.read_csv(tmp_path / "t.csv", ["a", "b"]).get_text("a").to_list() == cells


def test_integral_floats_in_a_data_frame_become_integers():
    frame = convert_to_frame({"after": [float("nan"), 1.0], "start_ns": [0.5, 1.0]})
    assert frame.rows() == [(None, 0.5), (1, 1.0)]
    assert frame["after"].dtype == pl.Int64
