"""Studies: the grid, the table, searches and the report."""

import csv
import json
import math
import random
import re
import shutil
import statistics
from collections import Counter
from pathlib import Path
from typing import ClassVar

import networkx as nx
import pytest
from helpers import NS_PER_US, SIMPLE_OPTIONS, assert_rejected, cli, cli_json, create_flow

import rascnet
from rascnet.specs import option
from rascnet.study.experiment import EXPERIMENTS, Experiment, Metric

SMALL_STUDY = {"topology": "torus:3x3", "workload": "permutation:size=30kB", "jobs": 1}
ARGUMENTS = ("compare", "-t", "torus:3x3", "-w", "permutation:size=30kB", "--jobs", 1, "--no-plot")
T_975_OF_2 = 4.302653  # Student's t for three samples


def run_study(**options):
    return rascnet.compare(**(SMALL_STUDY | {"plot": False} | options))


def test_each_row_matches_standalone_run():
    stacks, loads = ["tcp", "ideal-m"], [0.5, 1]
    study = run_study(
        topology=["torus:3x3", "mesh:3x3"], stack=stacks, vary={"load": loads}, seeds=2
    )

    assert study.results.columns[:4] == ["topology", "stack", "seed", "load"]
    assert study.results.n_unique(study.results.columns[:4]) == len(study.results) == 16
    for row in study.results.iter_rows(named=True):
        workload = f"permutation:size=30kB,load={row['load']}"
        standalone = rascnet.run(
            workload=workload, **{k: row[k] for k in ("topology", "stack", "seed")}
        )
        assert row["fct_p99_ns"] == standalone.summary["fct_ns"]["p99"]
        assert rascnet.Result.load(study.directory / row["run"]).flows.equals(standalone.flows)


def test_means_intervals_and_paired_ratios_match_rows():
    study = run_study(stack=["tcp", "ideal-m"], seeds=3, baseline="tcp")

    tcp, ideal = (part["fct_p99_ns"].to_list() for part in study.results.partition_by("stack"))
    row = study.summary["table"][1]
    mean, half_width = statistics.mean(ideal), T_975_OF_2 * statistics.stdev(ideal) / 3**0.5
    assert list(row["means"]["fct_p99_ns"].values()) == pytest.approx(
        [mean, mean - half_width, mean + half_width]
    )
    logs = [math.log(a / b) for a, b in zip(ideal, tcp, strict=True)]
    mean, half_width = statistics.mean(logs), T_975_OF_2 * statistics.stdev(logs) / 3**0.5
    expected = [math.exp(each) for each in (mean, mean - half_width, mean + half_width)]
    assert list(row["ratios"]["fct_p99_ns"].values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("topology", "has_unequal_flows"), [("fat-tree:k=4", False), ("torus:3x3", True)]
)
def test_note_reports_unequal_flows_between_alternatives(topology, has_unequal_flows):
    study = run_study(topology=["torus:4x4", topology], stack=["tcp", "ideal-m"])

    assert ("flows differ from one topology to another" in repr(study)) == has_unequal_flows
    assert (study.results["inputs_digest"].n_unique() > 1) == has_unequal_flows


def test_tables_show_cost_and_throughput_limit():
    study = run_study(
        topology=["torus:4", "mesh:4"], workload=[create_flow(0, 1, 1)], stack="ecmp/udp"
    )

    assert study.tables[1].rows == [
        ["torus:4", "4", "0", "4", "8", "20"],
        ["mesh:4", "4", "0", "3", "6", "15"],
    ]
    assert study.results["throughput_limit"].to_list() == [1, 1]


def test_unfinished_flows_give_lower_bounds():
    flows = [create_flow(0, 1, 10), create_flow(2, 3, 10_000)]
    study = run_study(
        topology="mesh:4", workload=flows, vary={"until": ["1ms", None]}, seeds=2, **SIMPLE_OPTIONS
    )

    truncated, complete = study.summary["table"]
    assert "fct_mean_ns" not in truncated["means"]
    assert truncated["at_least"]["fct_mean_ns"] == (11 + 1000) / 2 * NS_PER_US
    assert truncated["remarks"] == ["2 unfinished"]
    assert complete["means"]["fct_mean_ns"]["mean"] == (11 + 10_001) / 2 * NS_PER_US
    assert re.search(r"1ms +2/4 +>505.5 us", repr(study))


def test_saturation_is_reported():
    workload = "poisson:size=1250B,duration=2ms"
    options = SIMPLE_OPTIONS | {"queue": "unlimited", "vary": "load=0.2,3"}
    light, heavy = run_study(topology="mesh:4", workload=workload, **options).summary["table"]

    assert (light["remarks"], heavy["remarks"]) == ([], ["saturated"])


@pytest.mark.parametrize(
    ("vary", "equivalent_options"),
    [
        ("link=40Gbps", {"link": "40Gbps"}),
        ("Topology.Shape=2x4", {"topology": "torus:2x4"}),
        ("stack.headroom=0.5", {"stack": "rasc-net:headroom=0.5"}),
        ("headroom=0.5", {"stack": "rasc-net:headroom=0.5"}),
        ("permutation.size=5kB", {"workload": "permutation:size=5kB"}),
        ("workload=permutation:size=5kB,load=0.5", {"workload": "permutation:size=5kB,load=0.5"}),
        ("seed=7", {"seed": 7}),
    ],
)
def test_varied_key_matches_explicit_option(vary, equivalent_options):
    standalone = rascnet.run(
        **({k: SMALL_STUDY[k] for k in ("topology", "workload")} | equivalent_options)
    )

    assert (
        run_study(vary=vary).results["fct_mean_ns"].item() == standalone.summary["fct_ns"]["mean"]
    )


def test_class_key_affects_only_that_class():
    mixed = ["permutation:size=3kB,name=mice", "permutation:size=30kB,name=bulk"]
    study = run_study(workload=mixed, vary={"mice.size": ["1kB", "2kB"]})

    sizes = [
        set(rascnet.Result.load(study.directory / run).flows["bytes"])
        for run in study.results["run"]
    ]
    assert sizes == [{1000, 30_000}, {2000, 30_000}]
    with pytest.raises(rascnet.InputError, match=r"bulk\.size or mice\.size"):
        run_study(workload=mixed, vary="size=1kB")


def test_alternative_without_varied_key_runs_once():
    results = run_study(stack=["tcp", "rasc-net"], vary="headroom=0,0.1,0.2").results

    assert (len(results), results["run"].n_unique()) == (6, 4)


def test_graph_alternatives_are_labelled_by_name():
    graphs = [nx.Graph(nx.cycle_graph(6).edges, name="ring"), nx.Graph(nx.path_graph(6).edges)]
    study = run_study(
        topology=graphs, workload=[create_flow(0, 5, 1)], baseline="ring.graphml", **SIMPLE_OPTIONS
    )

    assert study.results["topology"].to_list() == ["ring.graphml", "graph.graphml"]
    assert study.summary["table"][1]["ratios"]["fct_p99_ns"]["mean"] == pytest.approx(10 / 2)


@pytest.mark.parametrize(
    ("find", "require", "expected"),
    [
        # Over one hop, n packets take n + 1 us.
        ("size=1250B..100kB", "p99<=21us", ("25000B", "most")),
        ("size=1250B..100kB", "fct_p99_ns>=21000", ("25000B", "least")),
        ("size=1250B..5kB", "mean<1s", ("5kB", "holds at both ends")),
        ("size=1250B..5kB", "max<1ns", (None, "holds at neither end")),
        ("latency=0us..1ms", "permutation.latency_max<=101us", ("100us", "most")),
    ],
)
def test_search_converges_within_one_percent(find, require, expected):
    workload = "permutation:size=1250B"
    study = run_study(
        topology="mesh:2", workload=workload, find=find, require=require, **SIMPLE_OPTIONS
    )

    (found,) = study.found
    value = found[find.partition("=")[0]]
    assert found["outcome"] == expected[1]
    if found["fails_at"]:
        satisfied, failed, exact = (
            float(x.rstrip("Bus")) for x in (value, found["fails_at"], expected[0])
        )
        assert (
            min(satisfied, failed)
            <= exact
            <= max(satisfied, failed)
            <= 1.011 * min(satisfied, failed)
        )
    else:
        assert value == expected[0]


def test_search_treats_unfinished_flows_as_unsatisfied():
    options = SIMPLE_OPTIONS | {"until": "50us", "find": "size=1kB..1MB", "require": "p99<1s"}
    (found,) = run_study(topology="mesh:2", **options).found

    assert 0.99 * 61.25 <= float(found["size"].removesuffix("kB")) <= 61.25


class CountingExperiment(Experiment):
    kind: ClassVar = "counting"
    alternative_keys: ClassVar = ("density",)
    metrics: ClassVar = (Metric("accepted", "accepted", has_ratio=True),)
    density: str = option("1", "Requests per blade")
    blades: int = option(1, "Number of blades")
    seed: int = option(1, "Unused")

    def execute(self, directory):
        return {"accepted": self.blades * int(self.density)}


def test_new_experiment_kind_requires_only_a_subclass(monkeypatch):
    monkeypatch.setitem(EXPERIMENTS.schemes, "counting", CountingExperiment)
    options = {"find": "blades=1..90", "require": "accepted>=50", "baseline": "2", "jobs": 1}
    study = rascnet.compare(density=[2, 7, "many"], **options)

    assert [each["blades"] for each in study.found] == ["25", "8", None]
    assert study.summary["table"][1]["ratios"]["blades"]["mean"] == 8 / 25
    assert "ValueError" in study.error_messages[0]


def test_failed_run_is_reported_and_other_runs_continue():
    Path("apart.csv").write_text("a,b\n0,1\n2,3\n")
    Path("flows.csv").write_text("src,dst,bytes\n0,3,100\n")
    result = cli(
        "compare", "-t", "apart.csv", "-t", "mesh:4", "-w", "flows.csv", "-j", 1, "--out", "s"
    )

    assert result.exit_code == 3
    assert re.search(r"apart.csv, seed 1: .*no path", result.stderr)
    failed, done = csv.DictReader(Path("s/results.csv").read_text().splitlines())
    assert "no path" in failed["error"]
    assert (failed["run"], done["finished"]) == ("", "1")
    assert "no path" in Path("s/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--vary lod=1,2", 'Did you mean "load"'),
        ("--vary load", "has no values"),
        ("--vary load=0.5,much", "much"),
        ("--vary load=1 --vary load=0.5", "twice"),
        ("--vary load=1 --vary permutation.load=0.5", "the same parameter"),
        ("--vary link=10", "no unit"),
        ("--seeds 0", "between 1 and"),
        ("--seeds 2 --seed 5", "only one of"),
        ("--seeds 100000 -s tcp -s ideal-m", "exceeds the maximum"),
        ("-s tcp -s ideal-m --baseline tpc", "stack=tcp"),
        ("-s tcp -s tpc", 'Did you mean "tcp"'),
        ("-t absent.csv", "absent.csv: No such file"),
        ("--find load=0.1..1", "must be used together"),
        ("--find load=1..0.1 --require p99<1ms", "low to high"),
        ("--find size=1kB..1ms --require p99<1ms", "same unit"),
        ("--find load=0.5..1 --require p99=1ms", "METRIC<LIMIT"),
        ("--find load=0.5..1 --require p99<1", "no unit"),
        ("--find load=0.5..1 --require drop<1", 'Did you mean "drops"'),
        ("-w permutation:hosts=77", "77"),
    ],
)
def test_invalid_input_is_rejected_with_one_message(arguments, expected_message):
    assert expected_message in assert_rejected(*ARGUMENTS, *arguments.split())


def test_study_file_resolves_relative_paths_and_options_override_it():
    Path("in").mkdir()
    for name, size in (("a", 1250), ("b", 2500)):
        Path(f"in/{name}.csv").write_text(f"src,dst,bytes\n0,1,{size}\n")
    Path("in/s.toml").write_text(
        'topology = ["mesh:2"]\nstack = "tcp"\nseeds = 2\njobs = 1\nno-plot = true\nout = "kept"\n'
        '[vary]\nworkload = ["a.csv", "b.csv"]\ntopology.shape = [2, 3]\n'
    )
    first = cli_json("compare", "in/s.toml", "-s", "ideal-m")
    shutil.move("in/kept", "moved")
    shutil.rmtree("in")
    rerun = cli_json("compare", "moved/study.toml", "--out", "again", "-j", 1, "--no-plot")

    assert {run["stack"] for run in first["runs"]} == {"ideal-m"}
    assert len(first["runs"]) == 8
    assert [run["run"] for run in rerun["runs"]] == [run["run"] for run in first["runs"]]
    assert Path("again/study.toml").read_text() == Path("moved/study.toml").read_text()


def test_fuzzed_study_file_gives_results_or_one_error():
    rng = random.Random(1)
    keys = ["topology", "stack", "vary", "seeds", "seed", "baseline", "find", "require", "jobs"]
    values = [
        "",
        "tcp",
        "=",
        "load=",
        "a=..",
        "a.b=1",
        "x,y=",
        0,
        -1,
        1.5,
        True,
        [],
        [[]],
        ["tcp", 1],
    ]
    toml_values = [*map(json.dumps, values), "{}", "{a = {}}", "{load = []}", '{link = {a = "1"}}']
    exit_codes = Counter()
    for key in keys:
        for value in rng.sample(toml_values, 12):
            settings = {"topology": '"mesh:2"', "jobs": 1, "no_plot": "true", key: value}
            lines = [f"{name} = {each}" for name, each in settings.items()]
            Path("s.toml").write_text("\n".join([*lines, 'workload = "permutation:size=1kB"']))
            if (key, value) != ("topology", "[]"):
                result = cli("compare", "s.toml")
                assert result.exit_code == 0 or len(result.stderr.splitlines()) == 1
                exit_codes[result.exit_code] += 1
    assert exit_codes.keys() == {0, 2}
    assert exit_codes[0] >= 5 and exit_codes[2] >= 50, exit_codes


def test_search_probes_only_valid_values():
    (found,) = run_study(topology="fat-tree", stack="tcp", find="k=2..8", require="hosts<=54").found
    assert (found["k"], found["fails_at"]) == ("6", "8")


def test_search_rejects_fct_requirement_without_flows():
    assert "no flows" in assert_rejected(*ARGUMENTS, "--find", "load=0..1", "--require", "p99<1s")


@pytest.mark.parametrize("jobs", [1, 2])
def test_identical_run_notes_are_merged(jobs):
    Path("ring.csv").write_text("a,b,speed\n0,1,4\n1,2,4\n2,0,4\n")
    Path("sizes.txt").write_text("0 0\n9000 1\n")
    mix = ["poisson:sizes=sizes.txt,flows=99", "uniform:size=1kB,background=true,repeat=2"]
    options = {"topology": "ring.csv", "stack": "tcp", "workload": mix}

    study = run_study(**options, seeds=3, jobs=jobs)
    standalone = rascnet.run(**options).summary["notes"]

    assert study.runs[0].summary["notes"] == standalone and len(standalone) == 4
    assert study.notes[-4:] == [f"tcp, seed 1, and 2 more: {note}" for note in standalone]


@pytest.mark.parametrize(
    ("line", "option"),
    [('link = "10"', "link"), ("seeds = 0", "seeds"), ('vary = ["lod=1"]', "vary")],
)
def test_error_in_study_file_has_its_option_and_path(line, option):
    Path("s.toml").write_text(line)

    with pytest.raises(rascnet.InputError, match=rf"^s\.toml: {option}: ") as raised:
        rascnet.compare("s.toml")
    assert (raised.value.option, raised.value.path) == (option, Path("s.toml"))


def test_error_in_override_does_not_name_study_file():
    Path("s.toml").write_text('link = "10Gbps"')

    with pytest.raises(rascnet.InputError, match=r"^link: ") as raised:
        rascnet.compare("s.toml", link="10")
    assert raised.value.path is None
