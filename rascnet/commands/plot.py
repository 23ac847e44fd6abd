"""The `rascnet plot` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rascnet.commands import options
from rascnet.errors import InputError
from rascnet.figures.options import FORMATS, FigureOptions

_METAVARS = {
    "where": "KEY=VALUE",
    "label": "NAME=SPEC",
    "x": "KEY",
    "statistic": "METRIC",
    "quantity": "QUANTITY",
    "class_name": "NAME",
    "target": "VALUE",
    "dpi": "N",
    **dict.fromkeys(("width", "height"), "LENGTH"),
    **dict.fromkeys(("xlim", "ylim"), "LOW..HIGH"),
    **dict.fromkeys(("xscale", "yscale"), "[linear|log]"),
    **dict.fromkeys(("xlabel", "ylabel", "title"), "LABEL"),
}


def _add_figure_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for name, metavar in reversed(_METAVARS.items()):
        field = FigureOptions.model_fields[name]
        function = click.option(
            f"--{name.removesuffix('_name')}",
            name,
            metavar=metavar,
            multiple=field.default == (),
            help=f"{field.description}.",
        )(function)
    return function


@click.command("plot")
@click.argument("kind", metavar="KIND|STUDY.toml")
@click.argument("paths", metavar="[DIR]...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Output file: PNG, PDF or SVG. For a study file, a directory.",
)
@_add_figure_options
@options.plugin_option
def command(kind: str, paths: tuple[Path, ...], output: Path | None, **values: Any) -> None:
    """Draw a figure from the output directories of runs or studies.

    Given study files, draw the figures that they list, from their saved results.

    \b
    KIND is one of:
      fct         the CDF of flow completion times, or of any --quantity
      tail        their tail, as a CCDF on a log scale
      classes     the CDF of each class's latency, for memory, storage and flows
      percentile  any --statistic against the load, or any varied key
      latency     packet latency against offered load, with the throughput limit
      slowdown    a --statistic of slowdown or FCT by flow size
      pause       PFC pause time against the load, or any varied key
      links       link utilisation, drawn on the fabric
      queue       the deepest queue over time, of runs made with --sample
      queue-cdf   the CDF of queue lengths, also with --sample
      rate        the rates of the largest flows over time, also with --sample
      trace       one flow's packets, waits and state, of a run made with --trace
    """
    values = {key: value for key, value in values.items() if value not in (None, ())}
    if _is_study_file(Path(kind)):
        _draw_listed_figures([Path(kind), *paths], output, values)
    else:
        _draw_one_figure(
            FigureOptions.from_values(values | {"kind": kind, "output": output}), paths
        )


def _is_study_file(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _draw_one_figure(figure_options: FigureOptions, directories: tuple[Path, ...]) -> None:
    from rascnet.figures.appearance import publish_figure
    from rascnet.figures.kinds import draw_figure, resolve_kind
    from rascnet.study.results.saved import saved_runs

    resolve_kind(figure_options)
    if not (directories and figure_options.output):
        raise InputError(
            f"DIR and -o are required, as in: rascnet plot {figure_options.kind} DIR -o a.pdf"
        )
    publish_figure(draw_figure(saved_runs(directories), figure_options), figure_options)


def _draw_listed_figures(paths: list[Path], output: Path | None, overrides: dict[str, Any]) -> None:
    from rascnet.study.drawing import redraw_study_figures

    files = list(filter(_is_study_file, paths))
    directories = [path for path in paths if path not in files]
    if directories and len(paths) > 2:
        raise InputError("specify one study file with its directory, or only study files")
    if output and output.suffix.lower() in FORMATS:
        raise InputError(f"-o {output}: a study file names its own figures. Specify a directory")
    for file in files:
        for path in redraw_study_figures(file, next(iter(directories), None), output, overrides):
            click.echo(path)
