"""The compiled cycle test, against networkx."""

import networkx as nx
import numpy as np

from rascnet.tasks.analysis.acyclic import is_acyclic


def test_random_multigraphs_agree_with_networkx():
    rng = np.random.default_rng(3)
    graphs = [rng.integers(20, size=(edge_count % 25, 2)) for edge_count in range(200)]

    expected = [nx.is_directed_acyclic_graph(nx.DiGraph(edges.tolist())) for edges in graphs]

    assert [is_acyclic(edges) for edges in graphs] == expected
    assert 50 < sum(expected) < 150
