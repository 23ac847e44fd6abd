"""DCQCN's reaction point: the sender's rate, by the rules of the HPCC fork of ns-3.

Three periodic timers start at the first congestion notification (CNP). One updates alpha, one
decreases the rate if a CNP came in its period, and one increases it. The rate matters only when the
connection sends, so the timers need no events: `run_timers` applies those that have expired.
"""

from rascnet.engine.records import NEVER
from rascnet.jit import I32, Struct, kernel, noinline_kernel

_NEAR_LINE_RATE = 0.999


class RateParameters(Struct):
    gain: float
    alpha_period_ps: int
    decrease_period_ps: int
    increase_period_ps: int
    counter_bytes: int
    """0 turns the byte counter off."""
    fast_recovery_stages: int
    clamps_target: bool


class ReactionPoint(Struct):
    """One connection's rate limiter. Each `*_due_ps` is NEVER while that timer is idle."""

    rate_bps: float
    target_bps: float
    line_rate_bps: float
    min_rate_bps: float
    increase_bps: float
    hyper_increase_bps: float
    alpha: float
    first_cnp_ps: int
    alpha_due_ps: int
    decrease_due_ps: int
    increase_due_ps: int
    counter_bytes: int
    """What remains to be sent before the byte counter's next increase."""
    timer_stage: I32
    byte_stage: I32
    has_cnp_for_alpha: bool


@kernel
def reset_reaction_point(point: ReactionPoint, line_rate_bps: float) -> None:
    point.rate_bps = point.target_bps = point.line_rate_bps = line_rate_bps
    point.alpha, point.has_cnp_for_alpha = 1.0, False
    point.timer_stage = point.byte_stage = 0
    point.alpha_due_ps = point.decrease_due_ps = point.increase_due_ps = NEVER


@noinline_kernel
def on_cnp(parameters: RateParameters, point: ReactionPoint, now_ps: int) -> None:
    """Record a CNP for the next alpha update and decrease. The first only starts alpha's timer."""
    if point.alpha_due_ps == NEVER:
        point.first_cnp_ps, point.alpha_due_ps = now_ps, now_ps + parameters.alpha_period_ps
    else:
        run_timers(parameters, point, now_ps)
        _update_alpha(parameters, point, now_ps)
        point.has_cnp_for_alpha = True
    period_ps = parameters.decrease_period_ps
    point.decrease_due_ps = now_ps + period_ps - (now_ps - point.first_cnp_ps) % period_ps


@kernel
def run_timers(parameters: RateParameters, point: ReactionPoint, now_ps: int) -> None:
    while min(point.increase_due_ps, point.decrease_due_ps) <= now_ps:
        if point.increase_due_ps <= point.decrease_due_ps:
            point.increase_due_ps += parameters.increase_period_ps
            _increase_rate(parameters, point)
            point.timer_stage += 1
        else:
            _decrease_rate(parameters, point, point.decrease_due_ps)


@kernel
def count_sent_bytes(parameters: RateParameters, point: ReactionPoint, size_bytes: int) -> None:
    if parameters.counter_bytes and point.increase_due_ps != NEVER:
        point.counter_bytes -= size_bytes
        if point.counter_bytes <= 0:
            point.counter_bytes = parameters.counter_bytes
            _increase_rate(parameters, point)
            point.byte_stage += 1


@kernel
def _update_alpha(parameters: RateParameters, point: ReactionPoint, now_ps: int) -> None:
    """Apply the alpha periods that have ended by `now_ps`. Only the first can have had a CNP."""
    if point.alpha_due_ps <= now_ps:
        period_count = (now_ps - point.alpha_due_ps) // parameters.alpha_period_ps + 1
        point.alpha += parameters.gain * (point.has_cnp_for_alpha - point.alpha)
        point.alpha *= (1 - parameters.gain) ** float(period_count - 1)
        point.alpha_due_ps += period_count * parameters.alpha_period_ps
        point.has_cnp_for_alpha = False


@noinline_kernel
def _decrease_rate(parameters: RateParameters, point: ReactionPoint, now_ps: int) -> None:
    _update_alpha(parameters, point, now_ps)
    if parameters.clamps_target or point.timer_stage or point.byte_stage:
        point.target_bps = point.rate_bps
    point.rate_bps = max(point.rate_bps * (1 - point.alpha / 2), point.min_rate_bps)
    point.timer_stage, point.byte_stage, point.counter_bytes = 0, 0, parameters.counter_bytes
    point.decrease_due_ps, point.increase_due_ps = NEVER, now_ps + parameters.increase_period_ps


@noinline_kernel
def _increase_rate(parameters: RateParameters, point: ReactionPoint) -> None:
    """Raise the target by the current stage, and move the rate halfway to it."""
    byte_stage = point.byte_stage if parameters.counter_bytes else point.timer_stage
    if min(point.timer_stage, byte_stage) > parameters.fast_recovery_stages:
        point.target_bps += point.hyper_increase_bps
    elif max(point.timer_stage, byte_stage) >= parameters.fast_recovery_stages:
        point.target_bps += point.increase_bps
    point.target_bps = min(point.target_bps, point.line_rate_bps)
    point.rate_bps = (point.rate_bps + point.target_bps) / 2
    if point.rate_bps > _NEAR_LINE_RATE * point.line_rate_bps:
        point.rate_bps, point.increase_due_ps = point.line_rate_bps, NEVER
