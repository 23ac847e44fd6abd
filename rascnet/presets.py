"""Named specs that ship as data, in `topologies/`, `topologies/hardware/` and `workloads/`.

A preset is `NAME.toml`, with a `summary`, the `spec` that it expands to, and notes on which values
are `published` and which are `assumed`. A hardware profile has `options` in place of a spec.
"""

import functools
import tomllib
from pathlib import Path
from typing import Any


@functools.cache
def load_presets(directory: str) -> dict[str, dict[str, Any]]:
    """Return the contents of each preset file in `directory`, by preset name."""
    package = Path(__file__).parent
    root = package if (package / directory).is_dir() else package.parent  # Wheel or checkout.
    paths = sorted((root / directory).glob("*.toml"))
    return {path.stem: tomllib.loads(path.read_text("utf-8")) for path in paths}
