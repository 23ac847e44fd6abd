"""report.html: one file that needs no other, and runs no script."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from rascnet import __version__
from rascnet.io.text_table import TextTable
from rascnet.study.jobs import compute_code_digest

_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       margin: 2rem 2vw; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .5rem; text-align: right; white-space: nowrap; }
th { border-bottom: 1.5px solid; }
tbody tr:nth-child(even) { background: #f4f4f4; }
.label { text-align: left; }
p { margin: .2rem 0; color: #555; overflow-wrap: anywhere; }
.trouble { color: #a32100; }
figure { display: inline-block; margin: .5rem 1.5rem 1rem 0; vertical-align: top; }
figcaption { color: #555; }
img { max-width: 100%; }
pre { background: #f4f4f4; padding: 1rem; overflow-x: auto; }
"""


def render_report(
    title: str,
    tables: Sequence[TextTable],
    notes: Sequence[str],
    troubles: Sequence[str],
    pictures: Mapping[str, bytes],
    study_toml: str,
) -> str:
    """`pictures` are PNG files by title. Everything is escaped here, and nowhere else."""
    lines = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>",
        f"<h1>{escape(title)}</h1>",
        *map(_render_table, tables[:1]),
        *(f"<p>{escape(note)}</p>" for note in notes),
        *(f'<p class="trouble">{escape(trouble)}</p>' for trouble in troubles),
        *map(_render_table, tables[1:]),
        "<h2>Figures</h2>" if pictures else "",
        *(_render_image(name, png) for name, png in pictures.items()),
        "<h2>The study</h2>",
        f"<p>Made by rascnet {__version__}, whose code has the digest {compute_code_digest()[:16]}. "
        "<code>rascnet compare study.toml</code> repeats it.</p>",
        f"<pre>{escape(study_toml)}</pre></body></html>\n",
    ]
    return "\n".join(lines)


def _render_table(text: TextTable) -> str:
    is_words = [text.is_text_column(column) for column in range(len(text.header))]

    def row(tag: str, cells: Iterable[str]) -> str:
        opening = [f'<{tag} class="label">' if words else f"<{tag}>" for words in is_words]
        pairs = zip(opening, cells, strict=True)
        return "<tr>" + "".join(f"{start}{escape(cell)}</{tag}>" for start, cell in pairs) + "</tr>"

    body = "\n".join(row("td", cells) for cells in text.rows)
    head = row("th", text.header)
    return f'<div class="table"><table><thead>{head}</thead><tbody>\n{body}</tbody></table></div>'


def _render_image(title: str, png: bytes) -> str:
    width = int.from_bytes(png[16:20]) // 2  # Half of its pixels, to be sharp on any screen.
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    image = f'<img alt="{escape(title)}" src="{source}" width="{width}">'
    return f"<figure>{image}<figcaption>{escape(title)}</figcaption></figure>"
