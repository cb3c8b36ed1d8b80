"""Times PyTorch, railgrad and perhaps candle and burn in turns, and prints a table of ratios."""

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from itertools import product

import programs
import torch_bench

Times = dict[str, dict[str, float]]  # nanoseconds, by workload and library
PEERS = ["candle", "burn"]


@contextmanager
def pinned(turn: int) -> Iterator[None]:
    """Keeps to one core, which changes with the turn. A child would else meet another core."""
    if sys.platform != "linux":
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[turn % len(cores)]])
    yield
    os.sched_setaffinity(0, cores)


def one_round(
    name: str, commands: dict[str, list[str]], threads: int, seconds: float
) -> Iterator[tuple[str, float]]:
    torch_bench.prepare(threads)
    yield "PyTorch", min(torch_bench.time_routes(name, seconds).values())
    for side, command in commands.items():
        yield side, programs.run(command, name, threads, seconds)["ns"]


def best_times(
    names: list[str], commands: dict[str, list[str]], counts: list[int], seconds: float, rounds: int
) -> dict[int, Times]:
    """Each library's best round. Libraries and thread counts take turns, to share slow spells."""
    offered = {side: programs.lines([*command, "--list"]) for side, command in commands.items()}
    best: dict[int, Times] = {threads: {name: {} for name in names} for threads in counts}
    for turn, name, threads in product(range(rounds), names, counts):
        twins = {side: command for side, command in commands.items() if name in offered[side]}
        with pinned(turn) if threads == 1 else nullcontext():
            for side, ns in one_round(name, twins, threads, seconds):
                best[threads][name][side] = min(ns, best[threads][name].get(side, ns))
    return best


def ratio(times: dict[str, float], side: str = "PyTorch") -> float:
    return times[side] / times["railgrad"]


def microseconds(ns: float) -> str:
    return f"{ns / 1000:,.0f}" if ns >= 100_000 else f"{ns / 1000:#.3g}"


def print_table(results: dict[int, Times], names: list[str], peers: list[str]) -> None:
    def row(cells: list[str]) -> None:
        print("|", " | ".join(cells), "|")

    sides = ["PyTorch", *peers]
    heads = [head for threads in results for head in (f"µs, {threads}", *sides)]
    row(["workload", *heads])
    print("|---|" + "--:|" * len(heads))
    for name in names:
        cells = [f"`{name}`"]
        for times in (result[name] for result in results.values()):
            cells.append(microseconds(times["railgrad"]))
            cells += [f"{ratio(times, side):.2f}" if side in times else "" for side in sides]
        row(cells)
    cells = ["geometric mean"]
    for result in results.values():
        ratios = ([ratio(t, side) for t in result.values() if side in t] for side in sides)
        cells += ["", *(f"{statistics.geometric_mean(r):.2f}" if r else "" for r in ratios)]
    row(cells)


def counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=counts, default=[1, 2], help="default: 1,2")
    parser.add_argument("--seconds", type=float, default=0.5, help="per workload and round")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts; default: 3")
    parser.add_argument("--only", default="", metavar="PREFIX,PREFIX", help="filter by name")
    parser.add_argument("--peers", metavar="PROGRAM", help="a release build of tools/peers")
    args = parser.parse_args()
    if not min(args.rounds, args.seconds, *args.threads) > 0:
        parser.error("--threads, --seconds and --rounds must be positive")
    names = [name for name in torch_bench.WORKLOADS if name.startswith(tuple(args.only.split(",")))]
    if not names:
        parser.error("PyTorch has none of these workloads")

    peers = PEERS if args.peers else []
    commands = {"railgrad": programs.railgrad()}
    commands |= {peer: [args.peers, "--library", peer] for peer in peers}
    results = best_times(names, commands, args.threads, args.seconds, args.rounds)

    setting = f"{programs.cpu_name()}, PyTorch {version('torch').split('+')[0]}"
    print(f"{setting}. railgrad's time on so many threads, and each other's over that.\n")
    print_table(results, names, peers)


if __name__ == "__main__":
    main()
