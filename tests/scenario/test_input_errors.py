"""The `option`, `path` and `line` attributes of `InputError`."""

import pickle
from pathlib import Path

import pytest

from rascnet.errors import InputError, add_error_context
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.config import Scenario


def test_constructor_formats_location_and_option():
    error = InputError("too small", option="queue", path="rack.toml", line=4)

    assert str(error) == "rack.toml:4: queue: too small"
    assert (error.option, error.path, error.line) == ("queue", Path("rack.toml"), 4)


def test_contexts_record_outermost_option_and_innermost_file():
    with (
        pytest.raises(InputError) as raised,
        add_error_context(Path("rack.toml")),
        add_error_context("workload"),
        add_error_context(Path("sizes.cdf"), 7),
    ):
        raise InputError("negative", option="size")

    error = raised.value
    assert str(error) == "rack.toml: workload: sizes.cdf:7: size: negative"
    assert (error.option, error.path, error.line) == ("workload", Path("sizes.cdf"), 7)
    assert error.reason == "negative"


def test_attributes_survive_pickling():
    error = InputError("too small", option="queue", path="rack.toml", line=4)

    restored = pickle.loads(pickle.dumps(error))

    assert (str(restored), vars(restored)) == (str(error), vars(error))


@pytest.mark.parametrize(
    ("option", "value"),
    [("link", "3"), ("seed", -1), ("mtu", "1B"), ("queue", "1B"), ("stack", "x"), ("fail", "x")],
)
def test_invalid_value_is_attributed_to_its_option(option, value):
    with pytest.raises(InputError) as raised:
        resolve_scenario(Scenario.check({"topology": "mesh:2", option: value}))

    assert raised.value.option == option
    assert str(raised.value).startswith(f"{option}: ")
