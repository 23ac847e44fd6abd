"""Checks of the RDMA services paper's claims. Each check takes one panel's table of runs."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.papers.base import Claim, check_within_tolerance, make_claim

Curve = NDArray[np.float64]
_SIMILARITY_TOLERANCE = 0.1
"""The relative tolerance for "no difference", "comparable" and "converges"."""
_MIN_GUARANTEE_FRACTION = 0.9
"""The fraction of time for which a guarantee must be met. The rest allows for node moves."""


def _get_curves(table: pl.DataFrame, column: str, *schemes: str) -> list[Curve]:
    """Return the x values of `table`, followed by the `column` values of each of `schemes`."""
    by_scheme = table.pivot("scheme", index="x", values=column)
    return [by_scheme[name].to_numpy() for name in ("x", *schemes)]


def _check_crossover_size(
    claim: str, published: str, sizes: Curve, is_better: NDArray[np.bool_]
) -> Claim:
    """Return a claim that holds if `is_better` is True for all `sizes` above some threshold."""
    if not is_better[-1]:
        return Claim(claim, published, "not at the largest size", False)
    crossover_kib = sizes[sizes > sizes[~is_better].max(initial=0)][0]
    return Claim(claim, published, f"from {crossover_kib:g} KiB", True)


def _check_socket_latency(table: pl.DataFrame) -> list[Claim]:
    sizes, bsdp, zsdp, az_sdp = _get_curves(table, "latency_us", "bsdp", "zsdp", "az-sdp")
    max_difference = np.abs(az_sdp / zsdp - 1).max()
    return [
        _check_crossover_size(
            "Fig. 3a: zero copy is faster than BSDP", "yes", sizes, np.maximum(zsdp, az_sdp) < bsdp
        ),
        make_claim(
            "Fig. 3a: AZ-SDP from ZSDP, max (%)",
            "no difference",
            100 * max_difference,
            max_difference <= _SIMILARITY_TOLERANCE,
        ),
    ]


def _check_socket_throughput(table: pl.DataFrame) -> list[Claim]:
    sizes, bsdp, zsdp, az_sdp = _get_curves(table, "megabytes_per_s", "bsdp", "zsdp", "az-sdp")
    min_ratio = (bsdp / np.maximum(zsdp, az_sdp))[sizes <= 1].min()
    gain = (az_sdp / zsdp - 1)[az_sdp > bsdp].max(initial=0)
    return [
        make_claim("Fig. 3b: BSDP over zero copy, to 1 KiB, min", "> 1", min_ratio, min_ratio > 1),
        _check_crossover_size(
            "Fig. 3b: zero copy has higher throughput than BSDP",
            "medium and large",
            sizes,
            np.minimum(zsdp, az_sdp) > bsdp,
        ),
        check_within_tolerance(
            "Fig. 3b: AZ-SDP over ZSDP where it leads, max (%)", 35, 100 * gain, 0.25
        ),
    ]


def _make_load_check(title: str, column: str) -> Callable[[pl.DataFrame], list[Claim]]:
    def check_load_sensitivity(table: pl.DataFrame) -> list[Claim]:
        _, *curves = _get_curves(table, column, "rdma", "sockets")
        rdma, sockets = (curve.max() / curve.min() for curve in curves)
        return [
            make_claim(
                f"{title}, max over min: RDMA",
                "sustained",
                rdma,
                rdma <= 1 + _SIMILARITY_TOLERANCE,
            ),
            make_claim(f"{title}, max over min: sockets", "much affected", sockets, sockets > 2),
        ]

    return check_load_sensitivity


def _check_update_rates(table: pl.DataFrame) -> list[Claim]:
    schemes = "no-cache", "invalidate-all", "dependency-lists"
    percents, uncached, invalidate_all, lists = _get_curves(table, "operations_per_s", *schemes)
    max_percent, min_ratio = (
        percents[lists > 20 * uncached].max(initial=0),
        (lists / invalidate_all).min(),
    )
    obtained = f"to {max_percent:g}% updates" if max_percent else "at no update rate"
    return [
        Claim("Fig. 7a: dependency lists give 20x no cache", "yes", obtained, bool(max_percent)),
        make_claim("Fig. 7a: lists over invalidate-all, min", "> 1", min_ratio, min_ratio > 1),
        _check_coherence("7a", table),
    ]


def _check_back_end_load(table: pl.DataFrame) -> list[Claim]:
    _, uncached, lists = _get_curves(table, "operations_per_s", "no-cache", "dependency-lists")
    retained_gain = lists[-1] / uncached[-1] / (lists[0] / uncached[0])
    claim = "Fig. 7b: gain over no cache, loaded over idle"
    return [
        make_claim(claim, "sustained", retained_gain, retained_gain >= 1 - _SIMILARITY_TOLERANCE),
        _check_coherence("7b", table),
    ]


def _check_coherence(panel: str, table: pl.DataFrame) -> Claim:
    return check_within_tolerance(f"Fig. {panel}: stale pages", 0, float(table["stale"].sum()), 0)


def _check_bursts(table: pl.DataFrame) -> list[Claim]:
    schemes = "rigid-small", "reconf", "rigid-large"
    _, small, reconf, large = _get_curves(table, "operations_per_s", *schemes)
    ratios = {
        "rigid-small, shortest bursts": ("comparable", reconf[0] / small[0]),
        "rigid-small, min": ("comparable", (reconf / small).min()),
        "rigid-large, longest bursts": ("converges", reconf[-1] / large[-1]),
    }
    return [
        make_claim(
            f"Fig. 9a: reconf over {name}",
            published,
            ratio,
            abs(ratio - 1) <= _SIMILARITY_TOLERANCE,
        )
        for name, (published, ratio) in ratios.items()
    ]


def _check_guarantees(table: pl.DataFrame) -> list[Claim]:
    case_count = (pl.min_horizontal("high_met", "low_met") >= _MIN_GUARANTEE_FRACTION).sum()
    claims = []
    for scheme, cases in table.group_by("scheme", maintain_order=True).agg(case_count).rows():
        expects_all_cases = scheme == "reconf-pq"
        claim = f"Fig. 9b: cases with both guarantees met, {scheme}"
        claims.append(
            Claim(
                claim,
                "3" if expects_all_cases else "under 3",
                cases,
                (cases == 3) == expects_all_cases,
            )
        )
    return claims


CHECKS_BY_PANEL = {
    "3a": _check_socket_latency,
    "3b": _check_socket_throughput,
    "5a": _make_load_check("Fig. 5a: latency", "latency_us"),
    "5b": _make_load_check("Fig. 5b: bandwidth", "megabytes_per_s"),
    "7a": _check_update_rates,
    "7b": _check_back_end_load,
    "9a": _check_bursts,
    "9b": _check_guarantees,
}
