"""The parameters of `--timeline`."""

from collections.abc import Mapping
from typing import NamedTuple

from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.units import MAX_TIME_PS, format_time, parse_seconds, parse_time

TIMELINE_KEYS = ("from", "to", "step", "warmup")
MAX_STEPS = 100_000
_MAX_CLOCK_S = 9e9
"""The last time whose nanoseconds fit a 64-bit integer."""
_DEFAULT_STEPS = 100


class Interval(NamedTuple):
    """`from_s` and `to_s` are on the placement's clock. The engine's time 0 is `from_s`."""

    from_s: float
    to_s: float
    duration_ps: int
    step_ps: int
    warmup_ps: int

    @property
    def step_count(self) -> int:
        return -(-self.duration_ps // self.step_ps)

    def convert_to_clock_ns(self, time_ps: int) -> int:
        """Return the engine time `time_ps` in nanoseconds on the placement's clock."""
        whole_s, fraction_s = divmod(self.from_s, 1)
        return int(whole_s) * 10**9 + round(fraction_s * 1e9) + time_ps // 1000


def parse_interval(values: Mapping[str, str]) -> Interval:
    if unknown_keys := values.keys() - set(TIMELINE_KEYS):
        raise create_unknown_name_error("parameter", min(unknown_keys), TIMELINE_KEYS)
    if "to" not in values:
        raise InputError("to is required, as in from=10s,to=10.1s")
    parsed: dict[str, float] = {"from": 0, "warmup": 0}
    for key, text in values.items():
        with add_error_context(key):
            is_clock_time = key in ("from", "to")
            parsed[key] = parse_seconds(text, _MAX_CLOCK_S) if is_clock_time else parse_time(text)
    duration_ps = 1000 * round((parsed["to"] - parsed["from"]) * 1e9)
    if not 0 < duration_ps < MAX_TIME_PS:
        raise InputError(
            f"to={values['to']} must be between 1 ns and 1,000,000 s after "
            f"from={values.get('from', '0s')}"
        )
    step_ps = int(parsed.get("step", 1000 * -(-duration_ps // (1000 * _DEFAULT_STEPS))))
    if step_ps < (min_step_ps := max(duration_ps / MAX_STEPS, 1000)):
        raise InputError(
            f"step={values['step']} is below the minimum of {format_time(min_step_ps)}, which is "
            f"1 ns or 1/{MAX_STEPS:,} of the interval. Increase step"
        )
    if parsed["warmup"] > (duration_ps - 1) // step_ps * step_ps:
        raise InputError(f"warmup={values['warmup']} leaves no step to measure. Decrease warmup")
    return Interval(parsed["from"], parsed["to"], duration_ps, step_ps, int(parsed["warmup"]))
