"""HTML fragments for reports and notebooks. Every argument is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from rascnet.io.text_table import TextTable


def render_element(tag: str, text: str, css_class: str = "") -> str:
    attribute = f' class="{escape(css_class)}"' if css_class else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"


def render_table(table: TextTable, row_classes: Sequence[str] = ()) -> str:
    """Return `table`, in which text cells have the class `label` and rows their `row_classes`."""
    classes = ["label" if table.is_text_column(i) else "" for i in range(len(table.header))]

    def render_row(tag: str, cells: Iterable[str], css_class: str = "") -> str:
        start = f'<tr class="{escape(css_class)}">' if css_class else "<tr>"
        elements = (render_element(tag, *pair) for pair in zip(cells, classes, strict=True))
        return f"{start}{''.join(elements)}</tr>"

    rows = zip(table.rows, row_classes or [""] * len(table.rows), strict=True)
    body = "\n".join(render_row("td", *row) for row in rows)
    head = render_row("th", table.header)
    return f'<div class="table"><table><thead>{head}</thead><tbody>\n{body}</tbody></table></div>'
