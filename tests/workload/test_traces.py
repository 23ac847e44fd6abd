"""Trace formats and trace replay."""

import pytest
from helpers import NS_PER_US, SIMPLE_OPTIONS, assert_rejected, cli_json, create_star

import rascnet
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.inputs import load_scenario

# Each trace has an 8 KiB write at byte 4,096 and, 2 s later, a 4 KiB read at byte 12,288.
EQUIVALENT_TRACES = {
    "mqsim": ("7000 0 8 16 0\n9000 0 24 8 1\n", ",time_unit=ms"),
    "rmem": ("5 1432159608000001 1 2 4096\n6 -1432159610000001 3 1 4096\n", ""),
    "cloudphysics": ("version,time,op,size,lbn\n1,50,2a,8192,8\n1,52,28,4096,24\n", ""),
    "msr": (
        "128166372000000001,web,0,Write,4096,8192,9\n128166372020000001,web,0,Read,12288,4096,9",
        "",
    ),
    "alibaba": ("0,W,4096,8192,1577808000000626\n0,R,12288,4096,1577808002000626\n", ""),
    "csv": ("time_s,op,bytes,address\n1432159610.25,R,4KiB,0x3000\n1432159608.25,W,8192,4096", ""),
    "floats": ("time_s,op,bytes,address\n0.0,w,8192.0,4096.0\n2.0,r,4096.0,12288.0", ""),
    "spreadsheet": (
        "A title\n\nOp;Size;Offset;Time (s)\nwrite;8192;4096;0,5\nREAD;4096;12288;2,5",
        "",
    ),
    "custom headers": (
        "ts,Rq Kind,len,at,size\n0,w,8192,4096,1\n2000,r,4096,12288,1\n",
        ",columns=time:ts+op:rq kind+bytes:len+address:at,time_unit=ms",
    ),
    "titled mqsim": ("My trace\n\n7\t0\t8\t16\t0\n# Next\n9  0 24 8 1 \n", ",time_unit=s"),
}


@pytest.fixture
def write_trace(tmp_path):
    def write_text(text):
        (tmp_path / "trace.txt").write_text(text)
        return f"storage:trace={tmp_path / 'trace.txt'}"

    return write_text


def replay_trace(spec, topology="mesh:2", **options):
    return rascnet.run(
        **SIMPLE_OPTIONS | options, topology=topology, workload=f"{spec},bandwidth=10Gbps"
    )


@pytest.mark.parametrize("name", EQUIVALENT_TRACES)
def test_all_formats_yield_identical_accesses(write_trace, name):
    text, options = EQUIVALENT_TRACES[name]
    spec = f"{write_trace(text)}{options},interleave=4KiB"
    (clients,) = resolve_scenario(
        load_scenario(None, {"topology": "mesh:3", "workload": spec})
    ).flows.clients
    assert clients.accesses["time_ps", "is_write", "size_bytes", "address"].rows() == [
        (0, True, 8192, 4096),
        (2 * 10**12, False, 4096, 12288),
    ]
    metrics = cli_json("workload", f"{spec},operations=5")
    assert (metrics["reads"], metrics["writes"], metrics["operation_bytes"]) == (2, 3, 32768)


# The request, the drive's transfer and service times, and the response.
READ_NS = 1051.2 + NS_PER_US + 80 * NS_PER_US + 2 * NS_PER_US


@pytest.mark.parametrize(
    ("options", "last_start_ns"),
    [
        ("", 1000 * NS_PER_US),
        (",speed=4", 250 * NS_PER_US),
        (",repeat=2", 3000 * NS_PER_US),
        (",timing=closed,outstanding=1", READ_NS),
    ],
)
def test_access_start_times_follow_timing_options(write_trace, options, last_start_ns):
    result = replay_trace(write_trace("time_us,op\n500,r\n1500,r\n") + f",size=1p{options}")
    assert result.summary["simulated_ns"] == pytest.approx(last_start_ns + READ_NS)


@pytest.mark.parametrize(
    ("times", "options", "expected_ms"),
    [
        ("7 7 7 7 8 10 10", "", [0, 250, 500, 750, 1000, 3000, 3500]),
        ("7 7 8", ",speed=10", [0, 50, 100]),
        ("7.25 7.25 7.5", "", [0, 0, 250]),
    ],
)
def test_cloudphysics_accesses_are_spread_over_their_second(
    write_trace, times, options, expected_ms
):
    rows = "".join(f"1,{time},28,512,0\n" for time in times.split())
    spec = write_trace(f"version,time,op,size,lbn\n{rows}") + options

    flows = resolve_scenario(load_scenario(None, {"topology": "mesh:2", "workload": spec})).flows

    assert (flows.clients[0].accesses["time_ps"] / 10**9).to_list() == pytest.approx(expected_ms)
    assert len(flows.notes) == ("." not in times)


def test_speed_scales_long_trace_below_time_limit(write_trace):
    month_us = 31 * 86_400 * 10**6
    spec = write_trace(f"0,R,0,1250,1577808000000000\n0,R,0,1250,{1577808000000000 + month_us}\n")
    assert "increase speed=" in assert_rejected("workload", spec)
    end_ns = replay_trace(f"{spec},speed=1e6").summary["simulated_ns"]
    assert end_ns == pytest.approx(month_us * NS_PER_US / 1e6 + READ_NS, abs=0.01)


def test_latency_includes_queueing_at_client(write_trace):
    result = replay_trace(write_trace("time_us,op,bytes\n0,r,1250\n0,r,1250\n") + ",outstanding=1")
    assert result.summary["classes"]["storage"]["latency_ns"]["max"] == pytest.approx(2 * READ_NS)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("op,bytes,device\nw,1000,0\nw,200,2\nw,30,3", "", [0, 1030, 0, 200]),
        ("op,bytes,address\nw,1000,4095\nw,200,4096", ",servers=0+1", [1000, 200, 0, 0]),
        ("op,bytes,server\nw,1000,0\nw,200,3", ",clients=1+2", [2000, 0, 0, 400]),
        ("op,bytes,client,server\nw,1000,1,2\nw,200,2,3\nw,30,2,1", "", [0, 30, 1000, 200]),
    ],
)
def test_accesses_are_mapped_to_expected_servers(write_trace, text, options, expected):
    result = replay_trace(write_trace(text) + options, create_star(4))
    acknowledged = dict(result.clients["client", "operations"].rows())
    assert expected == [
        result.links.filter(dst=host)["bytes"].sum() - 64 * acknowledged.get(host, 0)
        for host in range(4)
    ]


def test_saved_run_includes_copy_of_trace(write_trace, tmp_path):
    first = replay_trace(write_trace("op,bytes\nr,9000\nw,70"), out=tmp_path / "run", plot=False)
    (tmp_path / "trace.txt").unlink()
    assert rascnet.run(tmp_path / "run" / "scenario.toml").latencies.equals(first.latencies)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("7 0 8 16 0\n", "", "time_unit="),
        ("7 0 8 16 0\n8 0 8 16\n", ",time_unit=us", ":2: format=mqsim requires the columns"),
        ("7 0 8 16 0\n8 0 8 0 1\n", ",time_unit=us", ":2: sectors: 0"),
        ("7 0 8 16 0\n9000000 0 8 1 1\n", ",time_unit=s", ":2: time"),
        ("n/a,h,0,Read,0,512,9\n128166372000000001,h,0,Read,0,512,9\n", "", ":1: time"),
        ("1.28e17,h,0,Read,0,512,9\n", "", "format="),
        ("op,bytes\nr,1\ntrim,5\n", "", ':3: op: "trim"'),
        ("op,bytes\nr,2GB\n", "", ":2: an access of"),
        ("op,address\nr,beef\n", "", ":2: address"),
        ("op,time_us\nr,soon\n", "", ":2: time"),
        ("op,bytes,size\nr,1,1\n", "", "Keep one"),
        ("op,client\nr,512\n", "", ":2: client"),
        ("op,client,server\nr,3,3\n", "", ":2: client 3 is its own server"),
        ("op,bytes\nr,1\n", ",timing=recorded", "no timestamps"),
        ("op,bytes\n", "", "no accesses"),
        ("", "", "no column op"),
    ],
)
def test_invalid_trace_is_rejected_with_location(write_trace, text, options, message):
    assert message in assert_rejected("workload", write_trace(text) + options)


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("op\nr\n", "reads=0.5"),
        ("op\nr\n", "local=0.5"),
        ("op,bytes\nr,64\n", "size=1kB"),
        ("0,W,4096,8192,1\n", "size=1kB"),
        ("op\nr\n", "interleave=1kB"),
        ("op,address,server\nr,0,1\n", "interleave=1kB"),
        ("op,time_s\nr,0\n", "think=1us"),
        ("op\nr\n", "speed=2"),
        ("op,time\nr,0\n", "time_unit=s,timing=closed"),
    ],
)
def test_option_overridden_by_trace_is_rejected_unless_from_preset(write_trace, text, option):
    spec = write_trace(text)
    preset = spec.replace("storage", "cxl-pool", 1)
    for each in (spec, preset):
        assert f"Remove {option.split('=')[0]}=" in assert_rejected("workload", f"{each},{option}")
    assert cli_json("workload", preset.replace(":", ":timing=closed,", 1))["operations"] > 0
