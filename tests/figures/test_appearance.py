"""The options that every figure accepts: labels, size, axis limits and scales, and a target."""

import numpy as np
import pytest
from helpers import create_flow, simulate

import rascnet


@pytest.fixture(scope="module")
def result():
    """A run whose two flows take 11 us and 2,001 us, so that FCT has a log axis in ms."""
    return simulate("mesh:2", create_flow(0, 1, 10), create_flow(1, 0, 2000))


def get_tick_labels(axis):
    low, high = axis.get_view_interval()
    texts = axis.get_major_formatter().format_ticks(list(values := axis.get_majorticklocs()))
    return [text for value, text in zip(values, texts, strict=True) if low <= value <= high]


@pytest.mark.parametrize(
    ("width", "expected_inches"),
    [("single", 3.33), ("double", 7), ("127mm", 5), ("289.08pt", 4), (2.5, 2.5)],
)
def test_file_has_the_requested_size(result, width, expected_inches):
    result.plot(width=width, height="2in", output="a.png", dpi=100)

    with open("a.png", "rb") as file:
        size_pixels = np.frombuffer(file.read(24)[16:], ">u4")
    assert size_pixels == pytest.approx([100 * expected_inches, 200], abs=1)


def test_limits_have_units_and_select_the_unit_of_the_axis(result):
    (axes,) = result.plot(xlim="0..30us", ylim=(None, 0.5), xlabel="FCT").axes

    assert (axes.get_xscale(), axes.get_xlim(), axes.get_ylim()) == ("linear", (0, 0.03), (0, 0.5))
    assert axes.get_xlabel() == "FCT (µs)"
    assert get_tick_labels(axes.xaxis) == ["0", "5", "10", "15", "20", "25", "30"]


def test_scale_overrides_the_automatic_one_and_keeps_the_data_in_view(result):
    (axes,) = result.plot(xscale="linear", yscale="log").axes

    assert (axes.get_xscale(), axes.get_yscale()) == ("linear", "log")
    assert axes.get_xlim()[0] == 0 and axes.get_xlim()[1] > 2.001
    assert 0 < axes.get_ylim()[0] < 0.5 < 1 < axes.get_ylim()[1]


@pytest.mark.parametrize(("kind", "axis_index"), [("fct", 0), ("percentile", 1)])
def test_target_is_on_the_axis_of_the_metric_and_in_view(result, kind, axis_index):
    figure = result.plot(kind, target="50ms")

    (axes,) = figure.axes
    assert axes.lines[-1].get_xydata()[:, axis_index].tolist() == [50, 50]
    assert axes.viewLim.get_points()[1, axis_index] > 50
    assert figure.legends[0].get_texts()[-1].get_text() == "target, 50 ms"


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("fct", {"xlim": "0..5"}, "^xlim: .* has no unit"),
        ("fct", {"xlim": "2us..1us"}, "2 µs to 1 µs is empty"),
        ("fct", {"xlim": "0..1us", "xscale": "log"}, "requires positive values"),
        ("fct", {"height": "1in", "title": "word " * 30}, "^height: .* no space"),
        ("fct", {"colour": "red"}, "no parameter is called"),
        ("fct", {"dpi": 100}, "has no effect"),
        ("percentile", {"xscale": "log"}, "^xscale: has no effect"),
        ("links", {"target": "0.5"}, "^target: .* has no effect"),
    ],
)
def test_option_that_cannot_be_applied_is_rejected(result, kind, options, expected):
    with pytest.raises(rascnet.InputError, match=expected):
        result.plot(kind, width="single", **options)
