"""Result tables of random scenarios stay byte-identical.

A change that alters results on purpose updates `data/fingerprints.json`, and is listed in the
changelog.
"""

import hashlib
import json
from pathlib import Path

import pytest

import rascnet

CASES = json.loads((Path(__file__).parent / "data/fingerprints.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_tables_match_their_digests(case, tmp_path):
    getattr(rascnet, case["command"])(**case["options"]).save(tmp_path / "out")
    digests = {
        name: hashlib.sha256((tmp_path / "out" / name).read_bytes()).hexdigest()[:16]
        for name in case["sha256"]
    }
    assert digests == case["sha256"]
