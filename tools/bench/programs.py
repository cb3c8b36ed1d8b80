"""Runs the benchmark programs that are written in Rust, and names the machine."""

import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def lines(command: list[str]) -> list[str]:
    """What a command prints. If it fails, it has said why, and this process ends too."""
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.returncode)
    return result.stdout.splitlines()


def railgrad() -> list[str]:
    """The command of railgrad-bench, in a fresh release build."""
    build = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    messages = lines([*build, "--manifest-path", str(ROOT / "tools/bench/Cargo.toml")])
    return [path for message in messages if (path := json.loads(message).get("executable"))]


def run(program: list[str], name: str, threads: int, seconds: float) -> dict[str, Any]:
    """A program's line of JSON for one workload."""
    flags = ["--only", name, "--threads", str(threads), "--seconds", str(seconds)]
    rows: list[dict[str, Any]] = [json.loads(line) for line in lines([*program, *flags])]
    return next(row for row in rows if row["workload"] == name)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.processor()
