"""Figures match the result tables. Most tests check the coordinates of the drawn lines."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import PACKET_BYTES, assert_rejected, cli, create_flow, simulate

import rascnet
from rascnet.figures.fct import compute_cdf, draw_fct_cdf
from rascnet.figures.kinds import KINDS, Choices
from rascnet.figures.options import FigureOptions
from rascnet.figures.placement import draw_mean_lines
from rascnet.figures.selection import select_figures
from rascnet.figures.sizes import compute_binned_statistic
from rascnet.figures.style import save_figure
from rascnet.figures.trace import draw_flow_timeline
from rascnet.study.results.saved import saved_runs

T_975_OF_1 = 12.706205  # Student's t for two samples
EFFECTIVE_CHOICES = {
    ("percentile", "x"),
    ("percentile", "statistic"),
    ("latency", "x"),
    ("pause", "x"),
    ("slowdown", "statistic"),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return rascnet.compare(
        topology="torus:3x3x2",
        stack=["tcp", "rasc-net"],
        workload="poisson:sizes=pareto,size=10kB,largest=100kB,flows=200",
        vary={"load": [0.2, 0.6, 3]},
        seeds=2,
        sample="5us",
        jobs=1,
        plot=False,
        out=tmp_path_factory.mktemp("study"),
    )


def draw_figure(kind, *directories, **choices):
    return KINDS[kind](saved_runs(directories), Choices(**choices))


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def save_run(directory, *flows, **options):
    simulate("mesh:2", *flows, **options).save(directory, plot=False)
    return directory


def test_cdf_ends_at_the_finished_fraction():
    result = simulate("mesh:2", create_flow(0, 1, 10), create_flow(1, 0, 10_000), until="1ms")
    figure = draw_fct_cdf({"udp": result.flows})
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[11, 0], [11, 0.5]]
    assert get_legend_labels(figure) == ["udp", "the rest did not finish"]


def test_subsampled_cdf_keeps_the_slowest_flows():
    times, fractions, _ = compute_cdf(pl.Series(np.arange(1.0, 1_000_001)))
    assert len(times) < 2100
    assert times[-50:].tolist() == list(range(999_951, 1_000_001))
    assert fractions[1:] == pytest.approx(times[1:] / 1e6)


def test_tail_is_the_complementary_cdf(tmp_path):
    flows = [create_flow(0, 1, 10 * n, start_us=100 * n) for n in (1, 2, 3, 4)]
    (axes,) = draw_figure("tail", save_run(tmp_path, *flows)).axes
    assert axes.lines[0].get_xydata()[1:4].tolist() == [[11, 0.75], [21, 0.5], [31, 0.25]]
    assert axes.get_yscale() == "log"


def test_binned_statistic_that_depends_on_unfinished_flows_is_null():
    flows = pl.DataFrame({"bytes": [1, 1, 1, 9, 9, 9], "value": [1, 2, 3, 1, 2, None], "run": 0})
    medians, tails = (
        compute_binned_statistic(flows, np.array([0, 1, 9]), key)["mean"] for key in ("p50", "p99")
    )
    assert medians.to_list() == [2, 2]
    assert tails.to_list() == [pytest.approx(2.98), None]


def test_interval_of_a_pooled_statistic_is_centred_on_it():
    """The seeds' maxima, 4 and 6, deviate from the pooled 6 with a variance of 4."""
    flows = pl.DataFrame({"bytes": 1, "value": [1, 4, 2, 6], "run": [0, 0, 1, 1]})
    half_width = T_975_OF_1 * np.sqrt(4 / 2)
    points = compute_binned_statistic(flows, np.array([0, 1]), "max")
    assert points.row(0) == pytest.approx((1, 6, 6 - half_width, 6 + half_width))


def test_size_bins_match_the_metrics_of_the_run(study):
    runs = saved_runs(study.directory / study.results["run"][0])
    for metric, unit_ns in (("slowdown_p95@..3kB..9kB..", 1), ("fct_mean@3kB..9kB..", 1000)):
        line = KINDS["slowdown"](runs, Choices(statistic=metric)).axes[0].lines[0]
        expected = runs.load_first_run().compute_metrics(metric)["value"] / unit_ns
        assert line.get_ydata() == pytest.approx(expected.to_numpy(), rel=1e-4)


@pytest.mark.parametrize("statistic", ["slowdown_p97.5@..5kB", "queue_mean@busiest", "packet_hops"])
def test_percentile_draws_any_metric_or_column(study, statistic):
    runs = saved_runs(study.directory).filter_by_all([("stack", "tcp"), ("load", "3")])
    results = map(runs.load_run, runs.table["run"])
    values = [r.summary.get(statistic) or r.compute_metric(statistic).value for r in results]
    line = KINDS["percentile"](runs, Choices(statistic=statistic)).axes[0].lines[0]
    assert line.get_ydata() == pytest.approx([np.mean(values)])


def test_queue_cdf_is_the_fraction_of_samples_of_all_seeds(study):
    runs = saved_runs(study.directory).filter_by_all([("stack", "tcp"), ("load", "3")])
    lengths = pl.concat(runs.load_run(run).queue_lengths for run in runs.table["run"])
    empty_fraction = lengths.filter(packets=0)["samples"].sum() / lengths["samples"].sum()
    packets, fractions = KINDS["queue-cdf"](runs, Choices()).axes[0].lines[0].get_data()
    assert fractions[packets == 0].max() == pytest.approx(empty_fraction, abs=0.002)
    assert (packets[-1], fractions[-1]) == (lengths["packets"].max(), 1)


def test_pause_time_is_the_sum_over_links(tmp_path):
    options = {"topology": "star:4", "stack": "ecmp/udp", "pfc": True, "queue": "20p"}
    result = rascnet.run(**options, workload="incast:size=200kB")
    paused_us = result.plot("pause").axes[0].lines[0].get_ydata()
    assert paused_us == pytest.approx([result.links["paused_ns"].sum() / 1000])
    assert paused_us[0] > 0


def test_percentile_is_the_mean_over_seeds(study):
    figure = draw_figure("percentile", study.directory, statistic="p50")
    means = study.results.filter(stack="tcp").group_by("load").agg(pl.mean("fct_p50_ns") / 1000)
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(means.sort("load").to_numpy())
    assert get_legend_labels(figure) == ["TCP", "RASC-NET", "95% interval over seeds", "saturated"]
    assert list(figure.axes[0].lines[1].get_xdata()) == [3]


def test_latency_marks_the_throughput_limit_and_saturated_loads(study):
    figure = draw_figure("latency", study.directory)
    limit = study.results.filter(stack="rasc-net")["throughput_limit"].mean()
    *_, saturated_markers, limit_line = figure.axes[0].lines
    assert limit_line.get_xdata() == pytest.approx([limit, limit])
    assert list(saturated_markers.get_xdata()) == pytest.approx([3])


def test_x_axis_is_the_option_that_differs_between_runs(tmp_path):
    directories = [
        save_run(tmp_path / rate, create_flow(0, 1, 99), link=rate) for rate in ("10Gbps", "5Gbps")
    ]
    (axes,) = draw_figure("percentile", *directories).axes
    assert axes.lines[0].get_xydata().tolist() == [[5e9, 199], [1e10, 100]]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["5Gbps", "10Gbps"]


def test_percentile_among_unfinished_flows_is_marked_as_a_lower_bound(tmp_path):
    figure = draw_figure("percentile", save_run(tmp_path, create_flow(0, 1, 99), until="50us"))
    assert figure.axes[0].lines[0].get_ydata().tolist() == [50]
    assert "lower bound" in get_legend_labels(figure)[-1]


def test_runs_with_equal_options_are_labelled_by_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directories = [
        save_run(tmp_path / name, create_flow(0, 1, 1)).relative_to(tmp_path) for name in "ab"
    ]
    assert get_legend_labels(draw_figure("fct", *directories)) == ["a", "b"]


def test_labels_are_not_parsed_as_mathtext(tmp_path):
    labels = [r"$\nosuch{$", "_hidden"]
    figure = draw_fct_cdf(dict.fromkeys(labels, simulate("mesh:2", create_flow(0, 1, 1)).flows))
    save_figure(figure, tmp_path / "fct.svg")
    assert get_legend_labels(figure) == labels


@pytest.mark.parametrize(
    ("name", "expected"), [("a.pdf", b"/FontFile2"), ("a.svg", b'<path id="STIXGeneral')]
)
def test_vector_files_embed_their_fonts_and_are_reproducible(study, name, expected):
    arguments = "plot", "links", study.directory, "--where", "load=3", "--where", "stack=tcp"
    assert cli(*arguments, "-o", name).exit_code == cli(*arguments, "-o", f"b{name}").exit_code == 0
    assert expected in Path(name).read_bytes() == Path(f"b{name}").read_bytes()
    assert b"/Type3" not in Path(name).read_bytes()


@pytest.mark.parametrize("options", [{"workload": "permutation:load=0"}, {"until": "1ns"}])
def test_run_without_finished_flows_is_drawn(options):
    result = rascnet.run(topology="mesh:2", sample="1us", **options)
    for kind in KINDS.keys() - {"latency", "trace"}:
        assert result.plot(kind).encode_image("png", dpi=30).startswith(b"\x89PNG")


def list_figure_names(runs):
    lead = FigureOptions.from_values({"kind": "percentile"})
    return [figure.name for figure in select_figures(runs, lead, "FCT p99")]


def test_study_figures_depend_on_the_varied_keys(study):
    runs = saved_runs(study.directory)
    one_run = ["fct", "tail", "slowdown", "queue", "queue-cdf", "rate", "links-1"]
    assert list_figure_names(runs.filter_by_all([("stack", "tcp"), ("load", "3")])) == one_run
    assert list_figure_names(runs) == ["percentile", "latency", *one_run, "links-2"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["cdf"], "no figure is called"),
        (["links"], "differ in stack and load"),
        (["fct", "--where", "load=0.7"], "Available: 0.2, 0.6, 3"),
        (["fct", "--where", "lode=0.2"], 'Did you mean "load"'),
        (["fct", "--where", "load"], "KEY=VALUE"),
        (["percentile", "--x", "size"], "no key is called"),
        (["slowdown", "--statistic", "p101"], "maximum of p100"),
        (["slowdown", "--statistic", "queue_p99"], "has no flow size"),
        (["percentile", "--statistic", "drop"], 'Did you mean "drops"'),
        (["percentile", "--statistic", "p99@..1kB..2kB"], "one size bin"),
        (["percentile", "--statistic", "read_latency_p99"], "needs memory or storage clients"),
        (["fct", "--quantity", "size"], "no quantity is called"),
        (["queue-cdf", "--quantity", "fct"], "is not a queue"),
        (["fct", "--label", "A=udp"], "stack=tcp"),
        (["fct", "--label", "A=tcp", "--label", "A=rasc-net"], "names two values"),
        (["fct", "--label", "tcp"], "NAME=SPEC"),
        (["fct", "--width", "wide"], "3.33in or 85mm"),
        (["fct", "--xlim", "5"], "LOW..HIGH"),
    ],
)
def test_invalid_plot_option_is_rejected(study, arguments, expected, tmp_path):
    assert expected in assert_rejected(
        "plot", *arguments, study.directory, "-o", tmp_path / "a.png"
    )


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [("queue", "a.png", "--sample"), ("latency", "a.png", "open-loop"), ("fct", "a.gif", ".svg")],
)
def test_figure_without_the_required_data_or_format_is_rejected(kind, name, expected, tmp_path):
    assert expected in assert_rejected(
        "plot", kind, save_run(tmp_path, create_flow(0, 1, 1)), "-o", tmp_path / name
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("flows.csv", "id,src\n1,2\n"),
        ("links.csv", "src\n1\n"),
        ("summary.json", json.dumps({"format": 1})),
        ("results.csv", "a,b\n1,2\n"),
        ("results.csv", ""),
    ],
)
def test_corrupt_results_are_rejected(name, text, tmp_path):
    (save_run(tmp_path, create_flow(0, 1, 1)) / name).write_text(text)
    assert str(tmp_path) in assert_rejected("plot", "fct", tmp_path, "-o", tmp_path / "a.png")


@pytest.mark.parametrize(
    "vary", [{"flows": [20, 40]}, {"sample": ["1us", "none"]}, {"engine": ["packet", "fluid"]}]
)
def test_varied_key_may_have_the_name_of_a_result_column(vary, tmp_path):
    options = {"topology": "torus:3", "workload": "poisson:size=3kB,flows=20", "jobs": 1}
    study = rascnet.compare(**options, vary=vary, out=tmp_path, plot=False)
    assert draw_figure("percentile", tmp_path).axes[0].get_xlabel().lower() in vary
    assert "fct" in list_figure_names(study.figures.runs)


def test_study_and_run_combine_in_one_figure(study, tmp_path):
    runs = saved_runs([study.directory, save_run(tmp_path, create_flow(0, 1, 1))])
    assert (runs.keys, len(runs.table)) == (["topology", "stack", "load"], 13)


def test_differing_options_become_table_columns():
    options = {"topology": "torus:3", "stack": "tcp", "plot": False}
    rascnet.run(**options, workload="uniform:size=1kB", out="a", alpha=2, fail="link:0-1")
    rascnet.run(**options, workload="incast:size=1kB", out="b")
    assert saved_runs([Path("a"), Path("b")]).table["workload", "alpha", "fail"].rows() == [
        ("uniform:size=1kB", 2, "link:0-1"),
        ("incast:size=1kB", 1, "none"),
    ]


@pytest.mark.parametrize(
    ("kind", "column"), [("percentile", "fct_p99_ns"), ("latency", "packet_latency_mean_ns")]
)
def test_error_bars_are_labelled_95_percent_intervals(study, kind, column):
    figure = draw_figure(kind, study.directory)
    samples = study.results.filter(stack="tcp", load=0.2)[column]
    half_width = T_975_OF_1 * samples.std() / np.sqrt(2)
    (_, low), (_, high) = figure.axes[0].collections[0].get_segments()[0]
    assert (high - low) / (high + low) == pytest.approx(half_width / samples.mean())
    assert "95% interval over seeds" in get_legend_labels(figure)
    tops = [bar[1, 1] for bars in figure.axes[0].collections for bar in bars.get_segments()]
    assert figure.axes[0].get_ylim()[1] >= max(tops)


def test_placement_lines_have_intervals_and_omit_points_with_a_missing_seed():
    table = pl.DataFrame({"policy": "a", "load": [1, 1, 2, 2], "p99": [9, 11, 5, None]})
    (axes,) = draw_mean_lines(table, "policy", "load", "p99", "", "").axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 10]]
    (bar,) = axes.collections[0].get_segments()
    assert bar[:, 1] == pytest.approx([10 - T_975_OF_1, 10 + T_975_OF_1])


def test_slowdown_shows_only_the_selected_class(tmp_path):
    """The flow of class b waits 50 us for the flow of class a, and would take 10 us alone."""
    flows = (
        create_flow(0, 1, 50, **{"class": "a"}),
        create_flow(0, 1, 9, **{"class": "b"}, priority=1),
    )
    directory = save_run(tmp_path, *flows)
    for name, expected in (("a", [[50 * PACKET_BYTES, 1]]), ("b", [[9 * PACKET_BYTES, 6]])):
        (axes,) = draw_figure("slowdown", directory, class_name=name).axes
        assert axes.lines[0].get_xydata().tolist() == expected


def test_slowdown_of_clients_is_rejected():
    rascnet.run(topology="mesh:2", workload="memory:operations=5", out="run", plot=False)
    assert "consists of clients" in assert_rejected("plot", "slowdown", "run", "-o", "a.png")


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"trace"}))
@pytest.mark.parametrize(
    "choice", [{"x": "stack"}, {"statistic": "p50"}, {"class_name": "missing"}]
)
def test_every_choice_changes_the_figure_or_is_rejected(study, kind, choice):
    def get_lines(**choices):
        figure = KINDS[kind](runs, Choices(**choices))
        return [line.get_xydata().tolist() for axes in figure.axes for line in axes.lines]

    runs = saved_runs([study.directory]).filter_by("seed", "1").filter_by("stack", "tcp")
    if (kind, *choice) in EFFECTIVE_CHOICES:
        assert get_lines(**choice) != get_lines()
    else:
        with pytest.raises(rascnet.InputError, match=r"has no effect|no class is called"):
            get_lines(**choice)


@pytest.mark.parametrize(("option", "name"), [("--statistic=p99", "a.png"), ("--dpi=99", "a.pdf")])
def test_plot_rejects_an_option_with_no_effect(study, option, name):
    message = assert_rejected("plot", "fct", study.directory, option, "-o", name)
    assert f"{option.replace('=', ' ')} has no effect" in message


@pytest.mark.parametrize("kind", ["queue", "rate"])
def test_timeline_of_late_traffic_counts_from_its_start(kind, tmp_path):
    directory = save_run(tmp_path, create_flow(0, 1, 100, start_us=2_000_000), sample="10us")
    (axes,) = draw_figure(kind, directory).axes
    assert axes.get_xlabel() == "Time since 2 s (µs)"
    assert axes.lines[0].get_xdata()[-1] == 100


@pytest.mark.parametrize(
    ("rate_record", "internal_record"),
    [("limiter", "recycled"), ("reactionpoint", "entropycache")],
    ids=["format 1", "current format"],
)
def test_trace_selects_state_columns_in_each_result_format(rate_record, internal_record):
    samples = simulate("mesh:2", create_flow(0, 1, 3), trace="flow=0").samples
    columns = [f"{internal_record}.index", f"{rate_record}.alpha", f"{rate_record}.rate_bps"]
    state = pl.DataFrame({"time_ns": [1, 2, 3]} | {name: [1.0, 3.0, 2.0] for name in columns})

    figure = draw_flow_timeline(samples | {"state": state})

    expected = [f"{rate_record}\nrate (Gb/s)", f"{rate_record}\nalpha"]
    assert [axes.get_ylabel() for axes in figure.axes[2:]] == expected
