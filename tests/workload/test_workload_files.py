"""Flow files and CDF files: dialects, spreadsheet variants and invalid input."""

import random
from collections import Counter

import pytest
from helpers import NS_PER_US, SIMPLE_OPTIONS, assert_rejected, cli, cli_json

import rascnet
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.inputs import load_scenario

CDF_POINTS = [(0, 0), (10_000, 15), (20_000, 20), (30_000, 30), (50_000, 40), (80_000, 53)]
CDF_POINTS += [(200_000, 60), (10**6, 70), (2 * 10**6, 80), (5 * 10**6, 90), (10**7, 97)]
CDF_POINTS += [(3 * 10**7, 100)]
LINEAR_MEAN_BYTES, STEP_MEAN_BYTES = 1_711_250, 2_434_900
CSV_TEXT = "id,src,dst,bytes,start_us,after\na,0,1,1250,1.5,\nb,1,2,2500,0,a\n"
HTSIM_TEXT = """Nodes 4
Connections 2
Triggers 1
0->1 id 1 start 0 size 1250 send_done_trigger 7
1->2 id 2 trigger 7 size 2500
trigger id 7 oneshot
"""
NS3_TEXT = "2\n0 1 3 100 1250 2.0\n1 2 3 100 2500 2.000000010\n"


@pytest.fixture
def write_input(tmp_path):
    def write_text(text):
        (tmp_path / "input").write_bytes(text.encode())
        return tmp_path / "input"

    return write_text


def run_workload(spec, **options):
    return rascnet.run(**SIMPLE_OPTIONS | {"topology": "torus:4", "workload": str(spec)} | options)


def get_starts_us(spec):
    return (run_workload(spec).flows["start_ns"] / NS_PER_US).to_list()


def format_cdf_rows(template):
    lines = (template.format(size=size, percent=p, fraction=p / 100) for size, p in CDF_POINTS)
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "options", "mean"),
    [
        (format_cdf_rows("{size} {percent}"), "", LINEAR_MEAN_BYTES),
        (format_cdf_rows("{size}\t{fraction}"), "", LINEAR_MEAN_BYTES),
        (format_cdf_rows("{size} {fraction}"), ",reading=step", STEP_MEAN_BYTES),
        (format_cdf_rows("{size},{fraction} \r"), "", LINEAR_MEAN_BYTES),
        (
            "\ufeffMeasured sizes\n\nsize;cdf\n"
            + format_cdf_rows("{size};{fraction}").replace(".", ","),
            "",
            LINEAR_MEAN_BYTES,
        ),
        (
            "Percent,Flow size,note\n" + format_cdf_rows("{percent}%,{size},ok"),
            "",
            LINEAR_MEAN_BYTES,
        ),
        (format_cdf_rows("{size} 1 {fraction}"), ",unit=bytes", STEP_MEAN_BYTES),
        (
            format_cdf_rows("{size} 1 {fraction}"),
            ",unit=packets,reading=linear",
            1460 * LINEAR_MEAN_BYTES,
        ),
        ("123.4\n" + format_cdf_rows("{size} {fraction}"), ",unit=bytes", STEP_MEAN_BYTES),
        ("100 0.5\n300 1", "", 150),
        ("size (kB),cdf\n100,0.5\n300,1", "", 150_000),
        ("Flow size [KiB] CDF\n100 0.5\n300 1", "", 150 * 1024),
        ("Flow size CDF\n100 1 0.5\n300 1 1", ",unit=bytes", 200),
        ("3\t1\t1", ",unit=packets", 3 * 1460),
    ],
)
def test_cdf_dialect_yields_expected_mean(write_input, text, options, mean):
    assert (
        cli_json("workload", f"poisson:sizes={write_input(text)}{options}")["size_mean_bytes"]
        == mean
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0\n10 0.97\n", ":2: the last probability is 0.97"),
        ("0 0\n10 0.6\n20 0.5\n30 1\n", ":3: the probability decreases from 0.6 to 0.5"),
        ("0 0\n10 0.6\n5 1\n", ":3: the size decreases from 10 to 5"),
        ("0 0\n\n-10 1\n", ':3: "-10" is negative'),
        ("nan 0\n10 1\n", ":1: "),
        ("0 0\n10\n20 1\n", ":2: expected 2 numbers"),
        ("1 1 0.5\n2 1 1\n", "unit="),
        ("1.5\n1 0.5\n2 1\n", "unit="),
        ("size (Kb),cdf\n1,0.5\n2,1\n", ':1: column size (Kb) has the unknown unit "Kb"'),
        ("", "no rows"),
    ],
)
def test_invalid_cdf_is_rejected_with_line_number(write_input, text, message):
    assert message in assert_rejected("workload", f"poisson:sizes={write_input(text)}")


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace(",", ";").replace(".", ","),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", " , "),
        "My flows,,,\n\n" + CSV_TEXT.replace("\n", "\n,,,,,\n"),
        CSV_TEXT.replace("src,dst,bytes,start_us", 'SRC,"Dst",Bytes,Start (us)'),
        CSV_TEXT.replace("1250", "1.25kB").replace("2500", "2.5E+03"),
    ],
)
def test_flow_file_parses_identically_in_all_csv_variants(write_input, text):
    flows = run_workload(write_input(text)).flows.select("id", "src", "dst", "bytes", "start_ns")
    assert flows.rows() == [("a", 0, 1, 1250, 1500), ("b", 1, 2, 2500, 3500)]


@pytest.mark.parametrize(
    "text", ["src,dst,bytes,start_s\n0,1,1,1\n2,3,1,1.00000001\n", NS3_TEXT.replace(" 2.", " 1.")]
)
def test_start_times_retain_picosecond_precision(write_input, text):
    assert run_workload(write_input(text)).exact_flows["start_ps"].to_list() == [
        10**12,
        10**12 + 10_000,
    ]


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (CSV_TEXT, "b,1,2", "b,1,9", ':3: dst: the fabric has no node "9"'),
        (CSV_TEXT, "b,1,2", "\nb,1,1", ":4: a flow goes from 1 to itself"),
        (CSV_TEXT, "1.5,", "1.5,b", ":2: after: "),
        (CSV_TEXT, "0,a", "0,c", ':3: after: no flow has the id "c"'),
        (CSV_TEXT, "b,1", "a,1", ":3: the id"),
        (CSV_TEXT, "2500", "-2500", ":3: bytes"),
        (CSV_TEXT, "2500", '"2,500"', ":3: bytes"),
        (CSV_TEXT, "1.5", "inf", ":2: start_us"),
        (CSV_TEXT, "1.5", "-1", ":2: start_us"),
        (CSV_TEXT, "0,a", "0,a,more", ":3: this row has more cells"),
        (CSV_TEXT, "bytes", "volume", ":1: the header has no column bytes"),
        (HTSIM_TEXT, "Connections 2", "Connections 3", ":2: the header declares 3 connections"),
        (HTSIM_TEXT, "Triggers 1", "Triggers 2", ":3: the header declares 2 triggers"),
        (HTSIM_TEXT, "Nodes 4", "Nodes 2", ":5: dst"),
        (HTSIM_TEXT, "1->2", "1->1", ":5: a flow goes from 1 to itself"),
        (HTSIM_TEXT, "size 2500", "size -1", ":5: size"),
        (HTSIM_TEXT, "size 2500", "", ":5: the flow has no size"),
        (HTSIM_TEXT, "size 2500", "sise 2500", ":5: "),
        (HTSIM_TEXT, "start 0", "start 5", ":4: start 5 has no unit"),
        (HTSIM_TEXT, "start 0", "start nan", ":4: start"),
        (HTSIM_TEXT, "start 0", "trigger 7", ":4: the flow can never start"),
        (HTSIM_TEXT, "oneshot", "barrier count 2", ":5: the flow can never start"),
        (HTSIM_TEXT, "trigger id 7", "trigger id 8", ":4: trigger 7 is not defined"),
        (HTSIM_TEXT, "id 2", "id 1", ":5: the id 1 is used twice"),
        (HTSIM_TEXT, "Nodes 4", "Nodes 4\nFailures 1", ":2: htsim's failures"),
        (NS3_TEXT, "2\n", "3\n", ":1: the header declares 3 flows, but the file has 2"),
        (NS3_TEXT, "2500", "-2500", ":3: bytes"),
        (NS3_TEXT, "1 2 3 100", "1 7 3 100", ":3: dst"),
        (NS3_TEXT, "100 2500", "2500", ":3: expected 6 numbers"),
        ("1\n0 1 3 100 2 9\n", "", "", "format=hpcc"),
    ],
)
def test_invalid_flow_file_is_rejected_with_line_number(write_input, text, old, new, message):
    path = write_input(text.replace(old, new))
    error = assert_rejected("workload", path, "-t", "torus:4")
    assert message in error
    assert f"{path}:" in error


@pytest.mark.parametrize(
    ("kind", "starts"),
    [("oneshot", [2, 2]), ("multishot", [2, 6]), ("barrier count 2", [6, 6])],
)
def test_triggers_start_flows_as_in_htsim(write_input, tmp_path, kind, starts):
    path = write_input(
        "# Two flows activate the trigger, at 6 us and 2 us.\nNodes 4\nConnections 4\nTriggers 1\n"
        f"trigger id 1 {kind}\n"
        "0->1 start 0 size 6250 send_done_trigger 1\n2->3 size 1250 recv_done_trigger 1 start 0\n"
        "1->0 id 3 trigger 1 size 1250\n3->2 id 4 trigger 1 size 1250"
    )
    assert get_starts_us(path)[2:] == starts
    run_workload(path, out=tmp_path / "run", plot=False)
    assert get_starts_us(tmp_path / "run" / "flows.csv")[2:] == starts


def test_flow_can_activate_its_own_multishot_trigger(write_input, tmp_path):
    dependent = "0->1 trigger 1 size 1250 send_done_trigger 1\n"
    first = dependent.replace("trigger 1 size", "start 0 size")
    path = write_input(f"Nodes 2\nConnections 3\n{first}{dependent * 2}trigger id 1 multishot\n")
    run_workload(path, out=tmp_path / "run", plot=False)
    assert get_starts_us(path) == get_starts_us(tmp_path / "run" / "flows.csv") == [0, 2, 4]
    assert "only some" in assert_rejected("workload", path, "-o", tmp_path / "flows.csv")


def test_trigger_with_too_many_dependencies_is_rejected(write_input):
    pair = "0->1 start 0 size 9 send_done_trigger 7\n1->0 trigger 7 size 9\n"
    triggers = "trigger id 1 oneshot\ntrigger id 7 multishot\n"
    path = write_input(f"Nodes 2\nConnections 200000\n{triggers}{pair * 100_000}")
    message = assert_rejected("workload", path)
    assert (
        ":4: 10,000,000,000 dependencies exceed the maximum" in message
        and "100,000 flows" in message
    )


@pytest.mark.parametrize("kind", ["multishot", "barrier count 3"])
def test_dependent_flows_may_precede_their_predecessors_in_file(write_input, kind):
    def write_matrix(activation_count):
        dependents = "1->0 trigger 1 size 9 id 1 msg\n" * 3 + "1->0 start 0 size 9 id 1 msg\n"
        senders = "0->1 start 0 size 9 send_done_trigger 1\n" * activation_count
        header = f"Nodes 2\nConnections {4 + activation_count}\n"
        return write_input(f"{header}{dependents}{senders}trigger id 1 {kind}\n")

    assert run_workload(write_matrix(3)).summary["finished"] == 7
    line = 5 if kind == "multishot" else 3
    assert f":{line}: the flow can never start" in assert_rejected("workload", write_matrix(2))


def test_messages_of_one_connection_are_pipelined(write_input):
    path = write_input("Nodes 2\nConnections 3\n" + "0->1 id 1 msg start 0 size 1250\n" * 3)
    assert get_starts_us(path) == [0, 0, 0]
    assert (run_workload(path).flows["fct_ns"] / NS_PER_US).to_list() == [2, 3, 4]


def test_htsim_start_time_uses_start_unit(write_input):
    path = write_input(HTSIM_TEXT.replace("start 0", "start 2000000"))
    assert get_starts_us(f"{path},start_unit=ps") == [2, 4]
    assert get_starts_us(f"{path},start_unit=us")[0] == 2_000_000


def test_zero_size_flow_runs_until_time_limit(write_input):
    path = write_input("Nodes 2\nConnections 1\n0->1 start 0 size 0\n")
    assert "--until" in assert_rejected("run", "-t", "torus:4", "-w", path)
    flows = run_workload(path, until="1ms").flows
    assert (flows["status"][0], flows["sent_packets"][0]) == ("unfinished", 1001)


@pytest.mark.parametrize(
    ("line", "options", "size"),
    [
        ("0 1 3 100 5000 2", "", 5000),
        ("0  1\t3 5000 2.5", "", 5000),
        ("0 1 3 5000 2.0 9.5", "", 5_000_000),
        ("0 1 3 5000 2 9", ",format=ns3-rdma", 5_000_000),
    ],
)
def test_ns3_reader_stops_at_declared_flow_count(write_input, line, options, size):
    path = write_input(f"2\r\n{line}\n{line}\n{line}\n\nThe first line is the count.\n")
    metrics = cli_json("workload", f"{path}{options}")
    assert (metrics["flows"], metrics["bytes"]) == (2, 2 * size)
    assert "2 further lines were ignored" in metrics["notes"][0]


@pytest.mark.parametrize("text", ["0\n", "src,dst,bytes\n", "Nodes 4\nConnections 0\n"])
def test_file_without_flows_is_accepted(write_input, text):
    assert run_workload(write_input(text)).summary["flows"] == 0


@pytest.mark.parametrize(
    "text", [CSV_TEXT, HTSIM_TEXT, NS3_TEXT, format_cdf_rows("{size} {fraction}")]
)
def test_corrupted_file_is_parsed_or_rejected_with_one_line_error(write_input, text):
    rng = random.Random(1)
    fragments = [*'\n ,;"#-.0\t\x00é', "", "1e400", "nan", "9" * 30, "->", "trigger 7 ", "²"]
    exit_codes = Counter()
    line_ends = [index for index, character in enumerate(text) if character == "\n"]
    for trial in range(80):
        offset = rng.choice(line_ends) if trial % 2 else rng.randrange(len(text))
        path = write_input(
            text[:offset] + rng.choice(fragments) + text[offset + rng.choice((0, 1, 9)) :]
        )
        spec = f"poisson:flows=9,sizes={path}" if text.startswith("0") else path
        result = cli("workload", spec, "-t", "torus:4")
        assert result.exit_code == 0 or len(result.stderr.splitlines()) == 1
        exit_codes[result.exit_code] += 1
    assert exit_codes.keys() == {0, 2}
    assert min(exit_codes.values()) >= 5


def test_total_row_is_rejected(write_input):
    assert ':4: row "Total" is the sum of the others' in assert_rejected(
        "workload", write_input(f"{CSV_TEXT}Total,1,3,3750,,\n")
    )


def read_flows(workload):
    return resolve_scenario(
        load_scenario(None, {"topology": "torus:4", "workload": workload})
    ).flows


def test_connection_column_is_read_as_text_and_exported(write_input):
    path = write_input("src,dst,bytes,connection\n0,1,9,007\n0,1,9,\n0,1,9,=qp\n")
    cli("workload", path, "-t", "torus:4", "-o", "exported.csv")
    frame = {"src": [0] * 3, "dst": [1] * 3, "bytes": [9] * 3, "connection": ["007", None, "=qp"]}

    for workload in (path, "exported.csv", frame):
        assert read_flows(workload).table["connection"].to_list() == ["007", None, "=qp"]
