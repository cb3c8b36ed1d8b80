"""Measures what training takes besides time: tensor memory, and its toll on a second process."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import programs
import torch.profiler
import torch_bench
from routes import Call

WORKLOADS = ["train/mlp", "train/cnn", "train/gpt"]
THREADS = 2


def pytorch_peak(step: Call) -> int:
    """The most bytes of tensors in the first steps, but for the weights and the batch."""
    with torch.profiler.profile(profile_memory=True) as profile:
        for _ in range(3):
            step()
    assert profile.profiler is not None and profile.profiler.kineto_results is not None
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(int(event.nbytes()) for event in events if event.name() == "[memory]"))


def step_time(program: list[str], name: str, processes: int, seconds: float) -> float:
    """The nanoseconds of a step in the slowest of so many processes that run at once."""
    with ThreadPoolExecutor(processes) as pool:
        runs = [
            pool.submit(programs.run, program, name, THREADS, seconds) for _ in range(processes)
        ]
    return max(float(run.result()["ns"]) for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="per workload and round")
    parser.add_argument("--rounds", type=int, default=8, help="the best one counts; default: 8")
    args = parser.parse_args()
    if not min(args.rounds, args.seconds) > 0:
        parser.error("--seconds and --rounds must be positive")
    program = programs.railgrad()
    torch_bench.prepare(THREADS)
    print(f"{programs.cpu_name()}, {THREADS} threads in each process\n")
    print("| workload | PyTorch's peak, MB | railgrad's | two processes at once, time over one |")
    print("|---|--:|--:|--:|")
    for name in WORKLOADS:
        theirs = min(map(pytorch_peak, torch_bench.WORKLOADS[name]().values()))
        ours = programs.run(program, name, THREADS, args.seconds)["peak_bytes"]
        rounds = [
            [step_time(program, name, n, args.seconds) for n in (1, 2)] for _ in range(args.rounds)
        ]
        alone, together = map(min, zip(*rounds, strict=True))
        print(f"| `{name}` | {theirs / 1e6:.1f} | {ours / 1e6:.1f} | {together / alone:.2f} |")


if __name__ == "__main__":
    main()
