"""Best fit selects the same nodes with and without its ordered index."""

import numpy as np
import pytest

import rascnet
from rascnet.allocation.policies import best_fit

REQUESTS = "poisson:count=3000,rate=4,cpu=1-16,memory=2-64"
NODES = "uniform:nodes=50,cpu=64,memory=256"


@pytest.mark.parametrize(
    "options",
    [
        {"resources": NODES, "requests": REQUESTS},
        {"resources": "uniform:nodes=50,cpu=64", "requests": "poisson:count=900,rate=4,cpu=1-16"},
        {"resources": "olrsa:type1=9,type2=9,type3=6", "requests": "olrsa:count=2000"},
        {"resources": "olrsa:type1=9,type2=9,type3=6", "requests": "olrsa:pools=false"},
        {"resources": NODES, "requests": REQUESTS, "pool": "memory", "pool_size": 4},
        {"resources": NODES, "requests": f"{REQUESTS},tiers=6", "plan": "example"},
        {"resources": NODES, "requests": REQUESTS, "failures": "blades,scale_s=2000,age_s=1-9"},
    ],
)
def test_index_changes_no_placement(options, monkeypatch):
    tables = []
    for min_indexed_nodes in (0, np.inf):
        monkeypatch.setattr(best_fit, "MIN_INDEXED_NODES", min_indexed_nodes)
        tables.append(rascnet.place(policy="best-fit", **options).placements)

    assert tables[0]["node"].n_unique() > 20
    assert tables[0].equals(tables[1])
