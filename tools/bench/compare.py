"""Times PyTorch and railgrad in turns, and prints PyTorch's time over railgrad's."""

import argparse
import json
import platform
import re
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
RAILGRAD = ["cargo", "run", "--quiet", "--release", "--package", "railgrad-bench", "--"]
PYTORCH = [sys.executable, "torch_bench.py"]


def lines(command: list[str]) -> list[str]:
    result = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.returncode)
    return result.stdout.splitlines()


def best_times(names: list[str], flags: list[str], rounds: int) -> dict[str, list[float]]:
    """PyTorch's and railgrad's best round of each workload, in nanoseconds.

    The two take turns family by family, so that a slow spell of the machine hits both.
    """
    best = {name: [float("inf")] * 2 for name in names}
    for _ in range(rounds):
        for family in dict.fromkeys(name.split("/")[0] for name in names):
            only = ",".join(name for name in names if name.split("/")[0] == family)
            for side, program in enumerate([PYTORCH, RAILGRAD]):
                for row in map(json.loads, lines([*program, *flags, "--only", only])):
                    if times := best.get(row["workload"]):
                        times[side] = min(times[side], row["ns"])
    return best


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.processor()


def microseconds(ns: float) -> str:
    return f"{ns / 1000:,.0f}" if ns >= 100_000 else f"{ns / 1000:#.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", default="1,2", metavar="N,N", help="default: 1,2")
    parser.add_argument("--seconds", default="0.5", metavar="S", help="per workload and round")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts; default: 3")
    parser.add_argument("--only", default="", metavar="PREFIX,PREFIX", help="filter by name")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be positive")

    shared = set(lines([*PYTORCH, "--list"]))
    names = [name for name in lines([*RAILGRAD, "--list", "--only", args.only]) if name in shared]
    if not names:
        parser.error("PyTorch has none of these workloads")
    counts = args.threads.split(",")
    results = [
        best_times(names, ["--threads", count, "--seconds", args.seconds], args.rounds)
        for count in counts
    ]

    print(f"{cpu_name()}, PyTorch {version('torch')}; microseconds\n")
    print("| workload |", *(f"PyTorch, {n} | railgrad, {n} | ratio |" for n in counts))
    print("|---|" + "--:|" * 3 * len(counts))
    for name in names:
        pairs = [times[name] for times in results]
        cells = [f"{microseconds(a)} | {microseconds(b)} | {a / b:.2f} |" for a, b in pairs]
        print(f"| `{name}` |", *cells)
    means = [statistics.geometric_mean(a / b for a, b in times.values()) for times in results]
    print("| geometric mean |", *(f"| | {mean:.2f} |" for mean in means))


if __name__ == "__main__":
    main()
