"""Seeded fuzzing: any input yields a result or one error, and any run satisfies the invariants.

RASCNET_FUZZ=100 runs 100 times as many cases. CI runs this file with bounds checks on too.
"""

import os
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from helpers import cli

import rascnet
from rascnet.plugins import load_plugins
from rascnet.routing.base import ROUTINGS
from rascnet.scenario.config import Scenario
from rascnet.topology.base import TOPOLOGIES
from rascnet.transport.base import TRANSPORTS
from rascnet.workload.base import WORKLOADS
from tests.scenario.test_plugin_debugging import PLUGIN as TELEMETRY_PLUGIN
from tests.topology import test_fabric_files as fabric_files
from tests.workload import test_workload_files as workload_files

SCALE = int(os.environ.get("RASCNET_FUZZ", 1))
WORDS = [
    *("0", "1", "2", "3", "7", "0.5", "-1", "-0", "1.5", "1e-300", "1e300", "9" * 30, "9" * 5000),
    *(str(1 << 31), str(1 << 63), "nan", "inf", "true", "none", "", " ", "x", "é", "²", "٣", "\0"),
    *("0s", "1ps", "3us", "1000000s", "1B", "2p", "3kB", "1000TB", "10kbps", "1Gbps", "1000Tbps"),
    *("0%", "50%", "200%", "0-3", "3-0", "0+1", "1+1", "2x2", "1x1", "2x0", "1Gbps+2Gbps", "."),
    *("tcp", "ideal-m", "pareto", "websearch", "incast", "hotspot", "axes", "global", "switches"),
]
SEPARATORS = [*"\n\r\t ,;:=\"'<>#-+./[]{}|*\\", "->", "\n\n", "\ufeff", "\x0c", "\u2028"]
FABRICS = [
    *("torus:3x2", "mesh:2x2x2", "twisted-torus:2x2x4", "hypercube:3", "hyperx:2x3,hosts=2"),
    *("fat-tree:4", "leaf-spine:leaves=2,spines=2,hosts=3", "dragonfly:p=1,a=2,h=1", "star:5"),
    *("jellyfish:6,degree=3", "dumbbell:2", "torus:2x2,racks=2,rack_cables=1"),
]
FEATURES = [
    *(
        ("fairness", "class"),
        ("pfc", True),
        ("pfc", False),
        ("buffer", "40kB"),
        ("loss", "1%"),
        ("sample", "5us"),
    ),
    *(("fail", "random:20%,at=3us,repair=40us,delay=9us"), ("fail", "node:1,at=2us,delay=1us")),
    *(("fail", "node:0,at=1us,rate=50Mbps"), ("trace", "flow=0")),
    *(("credits", True), ("switching", "cut-through"), ("nic_latency", "200ns"), ("threads", 3)),
    ("scheduler", "srpt"),
    ("debug", True),
]
SHORT_RUN_OPTIONS = {"topology": "torus:2x2", "stack": "tcp", "workload": "permutation:size=3kB"}
SHORT_RUN_OPTIONS |= {"until": "20us", "out": "out"}

NODES = "node,cpu,memory,kind,domain\n0,8,16,big,a\n1,4,32,small,b\n2,0,64,small,b\n"
REQUESTS = "id,start_s,end_s,cpu,memory,tier,group\na,0,5,2,8,1,g\nb,1,,4,40,1,\n"
TRACES = {
    "mqsim": "1000 0 8 16 1\n2500 1 64 8 0\n",
    "cloudphysics": "version,time,op,size,lbn\n1,5,2a,512,7\n1,5,28,4096,90\n",
    "msr": "128166372003061629,h,0,Read,4096,512,9\n128166372003061639,h,1,Write,0,4096,7\n",
    "alibaba": "3,R,4096,512,1577808000000001\n4,W,0,4096,1577808000000004\n",
    "rmem": "0 -1432159080000001 7 1 4096\n1 1432159080000003 9 2 4096\n",
    "csv": "time_ns,op,bytes,address,client\n0,r,64,0,0\n90,w,4096,64,2\n",
}
RUN = "run -t torus:4 -s tcp --until 20us --out out --force --no-plot"
PLACE = "place --pool memory --out out --force --no-plot"
FILES = {
    **{
        f"{name} fabric": (text, f"{RUN} -w uniform:size=3kB -t input")
        for name, text in fabric_files.SAMPLES.items()
    },
    **{
        f"{name} trace": (text, f"{RUN} -w storage:servers=1+3,time_unit=ns,trace=input")
        for name, text in TRACES.items()
    },
    "flows": (
        "id,src,dst,bytes,start_us,after,class,priority,weight,demand\n"
        "a,0,1,1250,1.5,,x,1,2,1Gbps\nb,1,2,2500,0,a,y,0,1,\n",
        f"{RUN} -w input",
    ),
    "htsim flows": (workload_files.HTSIM_TEXT, f"{RUN} -w input,start_unit=ns"),
    "ns3 flows": (workload_files.NS3_TEXT, f"{RUN} -w input"),
    "cdf": ("0 0\n100 15\n2000 60\n9000 100\n", f"{RUN} -w poisson:flows=9,sizes=input"),
    "clients": (
        "client,servers,size,reads\n0,1+2,64B,0.5\n3,2,4KiB,1\n",
        f"{RUN} -w clients:input",
    ),
    "scenario": (
        'format = 1\nworkload = ["uniform:size=3kB,start=2us"]\nseed = 3\n'
        'queue = "9p"\nwarmup = "1us"\n',
        f"{RUN} input",
    ),
    "study": (
        'topology = "torus:3"\nstack = ["tcp", "ideal-m"]\nbaseline = "tcp"\n'
        'workload = "uniform"\n[vary]\nsize = ["1kB", "2kB"]\n',
        "compare input --until 20us --jobs 1 --out out --force --no-plot",
    ),
    "nodes": (NODES, f"{PLACE} --resources input --requests requests.csv"),
    "requests": (REQUESTS, f"{PLACE} --resources nodes.csv --requests input"),
    "tiers": (
        "availability = [1.0, 0.8]\noversubscription = [[0.05, 0.3], [0.0, 0.2]]\n"
        "designated = [0.7, 0.3]\n[resources.memory]\ndesignated = [0.9, 0.1]\n",
        "capacity input --raw 100",
    ),
}


def mutate_text(rng, text):
    """Return `text` with a few random words, separators or lines replaced."""
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        parts = re.split(rng.choice([r"([\w.]+)", r"([\w.]+)", r"(\W)", r"(.*\n)"]), text)
        index = rng.randrange(1, len(parts), 2) if len(parts) > 1 else 0
        choices = [
            *rng.choices(WORDS, k=4),
            rng.choice(SEPARATORS),
            rng.choice(parts),
            2 * parts[index],
            "",
        ]
        parts[index] = rng.choice(choices)
        text = "".join(parts)
    return text


def choose_random_value(rng, scheme, key):
    """Return a value for `key` that usually passes validation, so that later code is exercised."""
    for word in rng.choices(WORDS, k=rng.choice([1, 30, 30, 30, 30])):
        try:
            scheme.check({key: word}, mtu_bytes=1500)
            break
        except rascnet.InputError as error:
            if error.option != key:
                break
    return word


def append_random_options(rng, spec, *schemes):
    fields = [(scheme, key) for scheme in schemes for key in scheme.model_fields]
    chosen = rng.choices(fields, k=rng.choice([1, 2, 3]))
    options = {key: choose_random_value(rng, scheme, key) for scheme, key in chosen}
    return ",".join([spec, *(f"{key}={value}" for key, value in options.items())])


def generate_random_options(rng):
    fabric, workload = rng.choice(FABRICS), rng.choice(sorted(WORKLOADS.schemes))
    routing, transport = (rng.choice(sorted(each.schemes)) for each in (ROUTINGS, TRANSPORTS))
    options = {"topology": fabric, "stack": f"{routing}/{transport}"}
    options["workload"] = f"{workload},servers=1" if workload in ("memory", "storage") else workload
    schemes = {
        "topology": [TOPOLOGIES.find(fabric.partition(":")[0])],
        "workload": [WORKLOADS.find(workload)],
        "stack": [ROUTINGS.find(routing), TRANSPORTS.find(transport)],
    }
    if rng.random() < 0.15:
        key, value = rng.choice([each for each in FEATURES if isinstance(each[1], str)])
        return options | {key: mutate_text(rng, value)}
    key = rng.choice([*schemes, "workload", "workload", None])
    if key is None or not any(scheme.model_fields for scheme in schemes[key]):
        key = rng.choice(
            [
                key
                for key in Scenario.model_fields
                if key not in ("until", "pfc", "credits", "debug")
            ]
        )
        return options | {key: choose_random_value(rng, Scenario, key)}
    spec = append_random_options(rng, options[key], *schemes[key])
    engine = rng.choice(["packet", "packet", "packet", "fluid"])
    return options | {key: mutate_text(rng, spec) if rng.random() < 0.2 else spec, "engine": engine}


def check_command(*arguments):
    outcome = cli(*arguments)
    assert outcome.exit_code in (0, 2, 3), arguments
    if outcome.exit_code == 2:
        *notes, message = outcome.stderr.splitlines()
        assert message.startswith("rascnet: "), arguments
        assert not any(note.startswith("rascnet: ") for note in notes), arguments
    return outcome.exit_code


def check_options(rng):
    options = (SHORT_RUN_OPTIONS | generate_random_options(rng)).items()
    words = (f"--{key.replace('_', '-')}={value}" for key, value in options)
    return check_command("run", "--force", "--no-plot", *(word.replace("\0", "") for word in words))


def check_file(name, text):
    Path("nodes.csv").write_text(NODES)
    Path("requests.csv").write_text(REQUESTS)
    Path("input").write_text(text, "utf-8")
    return check_command(*FILES[name][1].split())


def generate_random_job(rng):
    """Return a graph of four ranks with compute steps, messages and collectives."""
    graph, latest = rascnet.TaskGraphBuilder(4, repeat=rng.choice([1, 2])), [[]] * 4
    for _ in range(6):
        (sender, receiver), size = rng.sample(range(4), 2), int(10 ** rng.uniform(0, 4.5))
        compute = graph.add_compute(sender, f"{rng.randrange(9)}us", after=latest[sender])
        latest[sender] = graph.add_send(sender, receiver, size, after=compute)
        latest[receiver] = graph.add_receive(receiver, sender, after=latest[receiver])
        if rng.random() < 0.3:
            kind = rng.choice(["all-reduce", "all-to-all", "broadcast", "barrier"])
            latest = [graph.add_collective(r, kind, size, after=latest[r]) for r in range(4)]
    return graph


def generate_random_workload(rng):
    if rng.random() < 0.15:
        return generate_random_job(rng)
    size = f"size={int(10 ** rng.uniform(2, 4.7))}"
    kinds = ["permutation", "uniform", "incast", "all-to-all", "all-reduce", "hotspot", "neighbour"]
    kinds.append("memory,servers=0,operations=5,outstanding=2,reads=0.5")
    kinds.append("storage,servers=1,operations=9,service=1us,reads=0.5")
    kinds.append(f"all-reduce,algorithm={rng.choice(['tree', 'direct', 'halving-doubling'])}")
    kind = rng.choice([*kinds, f"poisson,flows=40,load={rng.choice([0.1, 2])}"])
    extras = ["priority=1", "weight=3", "start=7us", "repeat=2", "stack=tcp", "stack=ideal-m"]
    return ",".join(
        [kind, size, *{e[:4]: e for e in rng.sample(extras, rng.randrange(3))}.values()]
    )


def generate_random_scenario(rng):
    transport = rng.choice([*sorted(TRANSPORTS.schemes), "telemetry"])  # The plug-in counts twice.
    return {
        "plugin": "telemetry.py",
        "topology": rng.choice(FABRICS),
        "stack": f"{rng.choice(sorted(ROUTINGS.schemes))}/{transport}",
        "workload": [generate_random_workload(rng) for _ in range(rng.choice([1, 1, 2, 3]))],
        "link": rng.choice(["100Mbps", "10Gbps", "43Gbps", "800Gbps"]),
        "latency": rng.choice(["0s", "1ns", "100ns", "10us"]),
        "queue": rng.choice(["1p", "2p", "10p", "256KiB", "unlimited"]),
        "mtu": rng.choice(["200B", "1500B", "9000B"]),
        "header": rng.choice(["0B", "40B"]),
        "until": rng.choice([None, None, None, "9us"]),
        "seed": rng.randrange(1 << 62),
        **dict(rng.sample(FEATURES, rng.randrange(4))),
    }


def check_invariants(rng):
    """Assert the invariants of a random scenario. Return whether it ran to completion."""
    scenario = generate_random_scenario(rng)
    try:
        result = rascnet.run(**scenario)
    except rascnet.InputError as error:  # Some option combinations are invalid.
        options = (
            "stack",
            "workload",
            "fail",
            "trace",
            "buffer",
            "pfc",
            "credits",
            "scheduler",
            "queue",
        )
        assert str(error).partition(": ")[0] in options, scenario
        return False
    summary, flows, links = result.summary, result.exact_flows, result.links
    if summary["partial"]:
        assert "deadlock" in summary["cause"], scenario
        return False
    ended_count = summary["finished"] + summary["failed"]
    assert ended_count + summary["unfinished"] == summary["flows"] == len(flows), scenario
    assert "fail" in scenario or not summary["failed"], scenario
    assert ((flows["status"] == "finished") == (flows["fct_ps"] > 0).fill_null(False)).all()
    assert (links["utilisation"] <= 1 + 1e-9).all(), scenario
    assert flows["drops"].sum() <= links["drops"].sum(), scenario
    if not scenario["until"] and not ("udp" in scenario["stack"] and summary["drops"]):
        assert ended_count == len(flows), scenario
    rerun = rascnet.run(**scenario | {"threads": rng.choice([1, 2, 5]), "debug": False})
    assert rerun.exact_flows.equals(flows), scenario
    assert rerun.links.equals(links), scenario
    return True


@pytest.mark.parametrize("batch", range(3 * SCALE))
def test_random_options_yield_result_or_one_error(batch):
    exit_codes = Counter(check_options(random.Random(f"{batch} {case}")) for case in range(100))
    assert exit_codes[0] >= 5 and exit_codes[2] >= 50, exit_codes


@pytest.mark.parametrize("name", FILES)
def test_mutated_file_yields_result_or_one_error(name):
    """Strict formats reject most mutations, so cases are added until a mutated file is accepted."""
    assert check_file(name, FILES[name][0]) == 0
    exit_codes = Counter()
    for case in range(200 * SCALE):
        text = mutate_text(random.Random(f"{name} {case}"), FILES[name][0])
        if text != FILES[name][0]:
            exit_codes[check_file(name, text)] += 1
        if case >= 25 * SCALE and exit_codes[0]:
            break
    assert exit_codes[0] >= 1 and exit_codes[2] >= 5, exit_codes


@pytest.mark.parametrize("batch", range(3 * SCALE))
def test_random_scenario_terminates_conserves_flows_and_is_deterministic(batch):
    Path("telemetry.py").write_text(TELEMETRY_PLUGIN)
    load_plugins(["telemetry.py"])
    assert sum(check_invariants(random.Random(f"{batch} {case}")) for case in range(25)) > 12
