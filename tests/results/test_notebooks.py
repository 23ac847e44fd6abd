"""Every result of the Python API has a short repr, an HTML repr, figures and pandas tables."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

import rascnet
from rascnet.figures.style import save_figure
from rascnet.study.results.saved import saved_runs

MARKUP = "<i>&amp"
RUN = {"topology": "mesh:2", "stack": "tcp", "workload": f"permutation:size=1kB,name={MARKUP}"}
PLACEMENT = {
    "resources": "uniform:nodes=2,cpu=4,memory=8",
    "requests": "poisson:count=9,memory=1-4",
}
CALLS = {
    "run": lambda: rascnet.run(**RUN),
    "compare": lambda: rascnet.compare(**RUN, label={MARKUP: "tcp"}, jobs=1),
    "place": lambda: rascnet.place(**PLACEMENT),
    "pool": lambda: rascnet.pool(**PLACEMENT, steps=2),
    "placement study": lambda: rascnet.compare(**PLACEMENT, seeds=2, jobs=1),
    "service": lambda: rascnet.service("caching:invalidate-all,warmup=1ms,duration=1ms"),
}


@pytest.mark.parametrize("name", CALLS)
def test_result_has_reprs_a_figure_and_a_main_table(name):
    result = CALLS[name]()

    page = ElementTree.fromstring(result._repr_html_())
    cells = [cell.text for cell in page.iter("td")]
    assert cells and all(cell in repr(result) for cell in cells)
    assert len(repr(result)) < 1000
    assert (MARKUP in cells) == (name in ("run", "compare"))
    figure = result.plot(width="single")
    assert figure.get_figwidth() == 3.33 and len(figure.axes[0].lines[0].get_xdata())
    assert len(next(iter(result.get_frames().values())))
    with pytest.raises(rascnet.InputError, match="no figure is called"):
        result.plot("missing")


def test_repr_of_a_large_result_is_short():
    flows = [{"src": 0, "dst": 1, "bytes": 1, "class": f"c{index}"} for index in range(500)]
    text = repr(rascnet.run(topology="mesh:2", workload=flows))

    assert len(text.splitlines()) < 45 and "470 more rows" in text


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    vary = {"link": ["100Gbps", "1GB/s", "25Gbps"], "queue": ["unlimited", "100p", "20p"]}
    return rascnet.compare(**RUN, vary=vary, jobs=1, plot=False, out=tmp_path_factory.mktemp("s"))


def test_varied_values_sort_by_quantity_and_keep_their_text(study):
    columns = "link", "link_bps", "queue", "queue_packets"
    ordered = study.results.sort("link", "queue")[columns]

    assert ordered["link"].unique(maintain_order=True).to_list() == ["1GB/s", "25Gbps", "100Gbps"]
    assert ordered[:3].rows() == [
        ("1GB/s", 8e9, "20p", 20),
        ("1GB/s", 8e9, "100p", 100),
        ("1GB/s", 8e9, "unlimited", None),
    ]
    assert len(study.results.filter(link="25Gbps")) == 3
    assert (
        pl.read_csv(study.directory / "results.csv")[columns].rows()
        == study.results[columns].rows()
    )


def test_pandas_frame_keeps_order_integers_and_nulls(study):
    pytest.importorskip("pandas")
    result = rascnet.run(**RUN, until="1ns")

    links = study.to_pandas().sort_values("link")["link"].unique()
    assert list(links) == ["1GB/s", "25Gbps", "100Gbps"]
    assert result.to_pandas()["fct_ns"].isna().all()
    assert result.to_pandas("links")["src"].tolist() == result.links["src"].to_list()


def test_conversion_without_pandas_or_to_an_unknown_table_names_the_remedy(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)

    with pytest.raises(ImportError, match="pip install pandas"):
        study.to_pandas()
    with pytest.raises(rascnet.InputError, match="Available: results"):
        study.to_pandas("flows")


def test_paths_may_be_strings():
    rascnet.run(**RUN).save("run", plot=False)

    figure = rascnet.Result.load("run").plot(output="figures/a.svg")
    save_figure(figure, "b.svg")

    assert len(saved_runs(["run"]).table) == len(saved_runs("run").table) == 1
    assert Path("figures/a.svg").read_bytes() == Path("b.svg").read_bytes()
    assert figure._repr_png_()[0].startswith(b"\x89PNG")
