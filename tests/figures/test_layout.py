"""No text is clipped or overprinted at the width of one column, judged from the rendered boxes."""

import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.text import Text

import rascnet
from rascnet.figures import placement, pooling, services
from rascnet.figures.appearance import apply_appearance
from rascnet.figures.fabric import Shading, draw_fabric
from rascnet.figures.kinds import KINDS, Choices
from rascnet.figures.load_curves import draw_load_curves
from rascnet.figures.options import FigureOptions
from rascnet.figures.runs import MAX_CURVES, Runs
from rascnet.figures.style import Chart
from rascnet.figures.text import SMALL_SIZE, measure_width, wrap_text
from rascnet.study.results.saved import saved_runs

COLUMN = FigureOptions.from_values({"width": "single"})
SINGLE_RUN_KINDS = ("links", "trace")
LONG_SPECS = [
    f"ecmp/dcqcn:preset=ns3-window,kmin={index}00kB,kmax=1600kB,pmax=20%,rate_increase=50Mbps"
    for index in range(1, MAX_CURVES + 1)
]
LONG_TOPOLOGIES = [f"leaf-spine:leaves=16,spines={n},hosts=16,uplink=400Gbps" for n in (2, 4, 8)]


def render_text_boxes(figure):
    """Draw `figure`, and return the string and the pixel box of each text that was drawn."""
    boxes, draw_text = [], Text.draw

    def record_text(text, renderer):
        draw_text(text, renderer)
        if text.get_visible() and text.get_text():
            boxes.append((text.get_text(), text.get_window_extent(renderer)))

    figure.set_layout_engine(None)
    figure.set_dpi(200)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record_text)
        renderer = RendererAgg(1, 1, figure.dpi)
        figure.draw(renderer)
    return boxes, renderer


def list_layout_defects(figure):
    boxes, renderer = render_text_boxes(figure)
    annotations = {text.get_text() for axes in figure.axes for text in axes.texts}
    legends = [("legend", legend.get_window_extent(renderer)) for legend in figure.legends]
    defects = [
        ("clipped", text)
        for text, box in boxes + legends
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max))
    ]
    for (first, first_box), (second, second_box) in itertools.combinations(boxes, 2):
        if first_box.fully_overlaps(second_box):
            defects.append(("overprinted", first, second))
    for (text, box), axes in itertools.product(boxes + legends, figure.axes):
        if text not in annotations and box.fully_overlaps(axes.bbox):
            defects.append(("over a panel", text))
    return defects


def assert_fits_column(figure):
    apply_appearance(figure, COLUMN)
    assert figure.get_figwidth() == 3.33
    assert list_layout_defects(figure) == []


@pytest.fixture(scope="module")
def single_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    workload = (
        "poisson:sizes=pareto,size=10kB,largest=100kB,flows=60,load=1,name=" + "long_name" * 4
    )
    options = {"sample": "5us", "trace": "flow=3", "queue": "20p", "out": directory, "plot": False}
    rascnet.run(topology="torus:3x3x8", stack="ecmp/dctcp", workload=workload, **options)
    return saved_runs([directory])


def relabel_run(runs, **axes):
    """Return a study in which `runs`, a single run, stands for each combination of `axes`."""
    grid = pl.DataFrame(list(itertools.product(*axes.values())), list(axes), orient="row")
    table = grid.join(runs.table.drop(axes, strict=False), how="cross")
    return Runs(table, [key for key in axes if key not in ("topology", "stack")], runs.load_run)


def test_defects_are_detected():
    figure = Chart({"": {"a": None}}).finish_figure("x", "y")
    figure.text(0.99, 0.5, "beyond the edge")
    figure.text(0.5, 0.5, "first")
    figure.text(0.5, 0.5, "second")

    defects = list_layout_defects(figure)

    assert {("clipped", "beyond the edge"), ("overprinted", "first", "second")} <= set(defects)
    assert ("over a panel", "first") in defects


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_fits_a_column_with_long_specs(single_run, kind):
    runs = single_run
    if kind not in SINGLE_RUN_KINDS:
        runs = relabel_run(
            runs, topology=LONG_TOPOLOGIES[:2], stack=LONG_SPECS[: 1 if kind == "rate" else 4]
        )
    assert_fits_column(KINDS[kind](runs, Choices()))


@pytest.mark.parametrize(
    ("axes", "x_key"),
    [
        ({"stack": LONG_SPECS}, "stack"),
        ({"stack": LONG_SPECS, "load": [0.1, 0.11, 0.12, 3]}, "load"),
        ({"topology": LONG_TOPOLOGIES, "stack": ["a", "b"]}, "topology"),
        ({"link": [f"{rate}00000Mbps" for rate in range(1, 30)], "queue": range(12)}, "link"),
        ({"stack": ["a", "b" * 300], "workload": LONG_SPECS[:12], "load": [1, 2]}, "load"),
    ],
    ids=["24 categories", "24 curves", "3 categories", "29 ticks", "12 panels"],
)
def test_crowded_sweep_fits_a_column(single_run, axes, x_key):
    assert_fits_column(KINDS["percentile"](relabel_run(single_run, **axes), Choices(x_key)))


def draw_figures_without_runs(topology):
    table = pl.DataFrame(
        itertools.product(LONG_SPECS[:4], LONG_TOPOLOGIES), ["line", "x"], orient="row"
    ).with_columns(saving=pl.int_range(12) / 12, slowdown_mean=1 + pl.int_range(12) / 1e4)
    yield placement.draw_mean_lines(table, "line", "x", "saving", LONG_SPECS[0], LONG_SPECS[1])
    yield pooling.draw_saving_against_slowdown(table, "x", "memory")
    points = [{"load": 0.5, "latency_ns": 1e3, "accepted_load": 0.5}]
    curve = {"zero_load_latency_ns": 900, "saturation_load": 0.6, "points": points}
    yield draw_load_curves(dict.fromkeys(LONG_SPECS[:4], curve), 3)
    bars = table.select(scheme="line", x="x", high_met="saving", low_met="saving").head(9)
    yield services.draw_panel(bars, services.PANELS["9b"])
    shading = Shading(np.arange(8) * 1e6, "Least-delay paths")
    yield draw_fabric(topology, shading, shading, LONG_SPECS[0])


def test_figures_of_other_commands_fit_a_column(single_run):
    for figure in draw_figures_without_runs(single_run.load_first_run().topology):
        assert_fits_column(figure)


def test_figures_of_a_placement_fit_a_column():
    resources = {"node": range(3), "cpu": [8, 0, 0], "memory": [0, 16, 16]}
    request = {"id": ["long-name-" * 9], "start_s": [0], "cpu": [2], "memory": [10]}
    result = rascnet.place(
        topology="star:3",
        resources=resources,
        requests=request | {"traffic_cpu_memory": ["100Mbps"]},
        remote="memory",
        timeline="from=10s,to=10.001s,step=100us",
    )
    for kind in ("utilisation", "placement", "timeline"):
        assert_fits_column(result.plot(kind))


def test_layout_follows_changes_made_with_matplotlib(single_run):
    figure = KINDS["fct"](
        replace(single_run, formatters={"stack": LONG_SPECS[0].format}), Choices()
    )
    figure.axes[0].set_title(
        "A title that the user sets, and that is longer than one column is wide"
    )
    figure.set_size_inches(2.5, 4)

    figure.savefig("restyled.svg")

    assert "\n" in figure.axes[0].get_title()
    assert figure.get_figheight() == pytest.approx(4)
    assert list_layout_defects(figure) == []


@pytest.mark.parametrize("max_width", [20, 60, 200])
def test_wrapping_keeps_every_character(max_width):
    wrapped = wrap_text(LONG_SPECS[0], SMALL_SIZE, max_width)

    assert wrapped.replace("\n", "") == LONG_SPECS[0]
    assert measure_width(wrapped, SMALL_SIZE) <= max_width
