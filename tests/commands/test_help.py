"""`--help` groups options by topic, and names the type of each value."""

import re

import pytest
from helpers import cli

from rascnet.commands.main import COMMANDS
from rascnet.placement.options import Placement
from rascnet.scenario.config import Scenario


def list_options_by_topic(command):
    _, *parts = re.split(r"(?m)^(\w[\w ]*):$", cli(command, "--help").stdout)
    return {
        topic: re.findall(r"(?m)^  (?:-\w, )?--([\w-]+)", section)
        for topic, section in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_no_generic_value_types(command):
    assert not re.search(r"--[\w-]+ (TEXT|INTEGER|FLOAT|PATH)", cli(command, "--help").stdout)


@pytest.mark.parametrize(
    ("command", "usages"),
    [
        ("run", "link RATE;latency TIME;until TIME;mtu SIZE;queue SIZE;buffer SIZE;loss FRACTION"),
        (
            "run",
            "topology SPEC;workload SPEC;seed N;alpha NUMBER;plugin FILE;engine [packet|fluid]",
        ),
        ("place", "link RATE;mtu SIZE;policy SPEC;pool RESOURCE;reliability NUMBER;pfc / --no-pfc"),
        ("compare", "warmup TIME;resources SPEC;jobs N"),
    ],
)
def test_help_shows_value_types(command, usages):
    help_text = cli(command, "--help").stdout

    for usage in usages.split(";"):
        assert re.search(rf"--{re.escape(usage)}\s", help_text), usage


@pytest.mark.parametrize("command", ["run", "compare", "place", "service"])
def test_every_option_has_a_topic(command):
    options = list_options_by_topic(command)

    assert options["Other options"] == ["help"]
    assert {"topology", "link"} <= set(options["Fabric"])
    assert "json" in options["Output"]


def test_compare_lists_placement_options_separately():
    expected = [name for name in Placement.model_fields if name not in Scenario.model_fields]

    options = list_options_by_topic("compare")["Placement"]

    assert [name.replace("-", "_") for name in options] == expected
