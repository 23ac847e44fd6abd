"""How the results of the Python API appear in a notebook, and their conversion to pandas."""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from rascnet.errors import create_unknown_name_error
from rascnet.io.html import render_element, render_table
from rascnet.io.text_table import TextTable, replace_unprintable

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions

_MAX_ROWS, _MAX_NOTES = 30, 10


class Overview(NamedTuple):
    title: str
    tables: Sequence[TextTable]
    notes: Sequence[str] = ()

    def shorten(self) -> "Overview":
        """Return the overview with a bounded number of rows and notes."""
        notes = list(self.notes[:_MAX_NOTES])
        if omitted_count := len(self.notes) - len(notes):
            notes.append(f"{omitted_count:,} more notes are in .summary.")
        if omitted_count := sum(len(table.rows[_MAX_ROWS:]) for table in self.tables):
            notes.insert(0, f"{omitted_count:,} more rows are not shown.")
        tables = [table._replace(rows=table.rows[:_MAX_ROWS]) for table in self.tables]
        return Overview(self.title, tables, notes)

    def format_text(self) -> str:
        blocks = "\n\n".join("\n".join(table.format_lines()) for table in self.tables)
        lines = [replace_unprintable(self.title), blocks, *map(replace_unprintable, self.notes)]
        return "\n".join(filter(None, lines))


class NotebookResult:
    """The base class of every result that the Python API returns."""

    def build_overview(self) -> Overview:
        raise NotImplementedError

    def get_frames(self) -> Mapping[str, pl.DataFrame | None]:
        """Return the tables by name, the main one first. One that the result lacks is None."""
        raise NotImplementedError

    def draw_figure(self, options: "FigureOptions") -> "PanelFigure":
        """Return the figure that `options` select, with its default appearance."""
        raise NotImplementedError

    def plot(self, kind: str | None = None, **options: Any) -> "PanelFigure":
        """Return a matplotlib figure, with the long options of `rascnet plot` as keywords.

        `--class` is `class_name`. The figure is saved only if `output` specifies a file.
        """
        from rascnet.figures.appearance import publish_figure
        from rascnet.figures.options import FigureOptions

        checked = FigureOptions.from_values(options | {"kind": kind})
        return publish_figure(self.draw_figure(checked), checked)

    def to_pandas(self, table: str | None = None) -> Any:
        """Return the main table, or the one named `table`, as a pandas `DataFrame`."""
        frames = {name: frame for name, frame in self.get_frames().items() if frame is not None}
        if (name := table or next(iter(frames))) not in frames:
            raise create_unknown_name_error("table", name, frames)
        return convert_to_pandas(frames[name])

    def __repr__(self) -> str:
        return self.build_overview().shorten().format_text()

    def _repr_html_(self) -> str:
        title, tables, notes = self.build_overview().shorten()
        parts = render_element("b", title), *map(render_table, tables)
        paragraphs = (render_element("p", note) for note in notes)
        # The classes stop Jupyter from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join([*parts, *paragraphs])}</div>'


def convert_to_pandas(frame: pl.DataFrame) -> Any:
    """Return a copy of `frame`. Unlike polars' own conversion, this does not require pyarrow."""
    try:
        pandas = importlib.import_module("pandas")
    except ImportError:
        raise ImportError("to_pandas requires pandas. Run pip install pandas") from None

    def convert_column(column: pl.Series) -> Any:
        if isinstance(column.dtype, pl.Enum):
            categories = column.dtype.categories.to_list()
            return pandas.Categorical(column.to_list(), categories, ordered=True)
        if column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
            return pandas.array(
                column.to_list(), "Int64" if column.dtype.is_integer() else "boolean"
            )
        return (column.cast(pl.Float64) if column.dtype == pl.Decimal else column).to_numpy()

    return pandas.DataFrame({column.name: convert_column(column) for column in frame})
