"""The speed of each service, and the run time of the paper's reproduction."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rascnet

CLI = Path(__file__).parent.parent / "cli.py"
SPECS = ("sockets:duration=200ms", "shared-state", "caching", "reconfiguration")


def main() -> None:
    rascnet.service("sockets")  # Compile.
    for spec in SPECS:
        result = rascnet.service(spec)
        message_count, seconds = len(result.fabric.result().flows), result.summary["cpu_seconds"]
        print(f"{spec}: {seconds:.2f} s of CPU, {message_count / seconds:,.0f} messages per second")
    with tempfile.TemporaryDirectory() as directory:
        start_s = time.perf_counter()
        command = [sys.executable, CLI, "reproduce", "rdma-services"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        seconds = time.perf_counter() - start_s
    print(f"The reproduction, on {os.cpu_count()} cores: {seconds:.0f} s (target: under 120 s)")


if __name__ == "__main__":
    main()
