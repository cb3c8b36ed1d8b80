"""Times the `model/` workloads beside their definitions in PyTorch, or checks their losses."""

import argparse
import json
import math
import statistics
import sys
from importlib.metadata import version
from typing import Any

import programs

DEFINITIONS = programs.ROOT.parent / "shared/bench"
TOLERANCE = 1e-4
# PyTorch's own two layouts differ by this much.
TOLERANCES = {"model/resnet18": 1e-2}


def field(lines: list[str], key: str) -> dict[str, Any]:
    return {row["workload"]: row[key] for row in map(json.loads, lines)}


def check_losses(ours: list[str], only: str) -> None:
    recorded = (DEFINITIONS / "model_losses.jsonl").read_text("utf-8").splitlines()
    found = field(programs.lines([*ours, "--only", only, "--threads", "2", "--losses"]), "losses")
    faults = []
    for name, expected in field(recorded, "losses").items():
        got = found.get(name, [math.nan] * len(expected))
        tolerance = TOLERANCES.get(name, TOLERANCE)
        agrees = all(abs(a - b) <= tolerance * abs(b) for a, b in zip(got, expected, strict=True))
        if name.startswith(tuple(only.split(","))) and not agrees:
            faults.append(f"{name} has the losses {got}, and in PyTorch {expected}")
    if faults:
        sys.exit("\n".join(faults))
    print(f"The losses of {len(found)} models are PyTorch's.")


def best_times(commands: list[list[str]], rounds: int) -> list[dict[str, float]]:
    """Each side's best round for each workload. The sides take turns."""
    best: list[dict[str, float]] = [{} for _ in commands]
    for _ in range(rounds):
        for times, command in zip(best, commands, strict=True):
            for name, ns in field(programs.lines(command), "ns").items():
                times[name] = min(ns, times.get(name, ns))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", action="store_true", help="check the losses, and time nothing")
    parser.add_argument("--autocast", action="store_true", help="time both in mixed precision")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--seconds", type=float, default=0.5, help="per route and round")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts; default: 3")
    parser.add_argument("--only", default="model/", metavar="PREFIX,PREFIX", help="filter by name")
    parser.add_argument("--program", help="a build of railgrad-bench; default: a fresh release")
    args = parser.parse_args()
    if not min(args.rounds, args.seconds, args.threads) > 0:
        parser.error("--threads, --seconds and --rounds must be positive")
    program = [args.program] if args.program else programs.railgrad()
    if args.losses:
        check_losses(program, args.only)
        return

    flags = ["--only", args.only, "--threads", str(args.threads), "--seconds", str(args.seconds)]
    flags += ["--autocast"] * args.autocast
    script = [sys.executable, "-B", str(DEFINITIONS / "torch_models.py")]
    ours, theirs = best_times([program + flags, script + flags], args.rounds)
    ratios = {name.removeprefix("model/"): ns / ours[name] for name, ns in theirs.items()}
    mean = statistics.geometric_mean(ratios.values())
    median = statistics.median(ratios.values())
    torch = version("torch").split("+")[0]
    setting = f"{programs.cpu_name()}, PyTorch {torch}, {args.threads} threads"
    print(f"{setting}.\n\n| model | PyTorch, ms | railgrad, ms | ratio |\n|---|--:|--:|--:|")
    for name, ratio in ratios.items():
        times = (f"{side[f'model/{name}'] / 1e6:.3g}" for side in (theirs, ours))
        print(f"| `{name}` | {' | '.join(times)} | {ratio:.2f} |")
    print(f"| geometric mean | | | {mean:.2f} |\n| median | | | {median:.2f} |")


if __name__ == "__main__":
    main()
