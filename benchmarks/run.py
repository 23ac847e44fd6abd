"""Run the named benchmarks, or by default all whose `main()` requires no argument."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
NAMES = sorted({path.stem for path in BENCHMARK_DIRECTORY.glob("*.py")} - {Path(__file__).stem})


def can_run_without_arguments(name: str) -> bool:
    function = getattr(importlib.import_module(name), "main", None)
    parameters = inspect.signature(function).parameters.values() if function else ()
    return function is not None and all(
        parameter.default is not parameter.empty for parameter in parameters
    )


def run_benchmark(name: str) -> bool:
    """Run benchmark `name` in a new process, to isolate its memory. Return True on success."""
    print(f"\n== {name}", flush=True)
    return subprocess.run([sys.executable, BENCHMARK_DIRECTORY / f"{name}.py"]).returncode == 0


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in NAMES]:
        sys.exit(f"Unknown benchmark {unknown[0]}. Available: {', '.join(NAMES)}.")
    if failed := [
        name
        for name in names or filter(can_run_without_arguments, NAMES)
        if not run_benchmark(name)
    ]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
