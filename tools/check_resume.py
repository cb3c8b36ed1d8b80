"""Checks that char_gpt, killed at random moments, ends with the weights of an unbroken run."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built char_gpt example")
    parser.add_argument("text", help="the text to train on")
    parser.add_argument("--steps", default="300")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        unbroken, killed = Path(folder, "unbroken.safetensors"), Path(folder, "killed.safetensors")
        command = [args.program, args.text, "--steps", args.steps, "--checkpoint"]
        start = time.monotonic()
        subprocess.run([*command, unbroken], stdout=subprocess.DEVNULL, check=True)
        duration = time.monotonic() - start

        # The first two kills aim at a save: they fall as soon as its draft file is seen.
        for save in range(2):
            with subprocess.Popen([*command, killed], stdout=subprocess.DEVNULL) as run:
                known = {unbroken, killed, *Path(folder).iterdir()}
                while run.poll() is None and save > 0 and not killed.exists():
                    time.sleep(0.01)
                while run.poll() is None and known.issuperset(Path(folder).iterdir()):
                    time.sleep(0.001)
                run.kill()
        for share in random.Random(0).sample([0.02, 0.1, 0.25, 0.45], k=3):
            with subprocess.Popen([*command, killed], stdout=subprocess.DEVNULL) as run:
                time.sleep(share * duration)
                run.kill()

        last = subprocess.run([*command, killed], capture_output=True, text=True, check=True)
        if "resuming" not in last.stdout:
            sys.exit("no killed run got as far as a checkpoint")
        if killed.read_bytes() != unbroken.read_bytes():
            sys.exit("the resumed run ended with another checkpoint than the unbroken one")

        # One letter gives way to a new one, so the alphabet keeps its size and the model its shapes.
        other = Path(folder, "other.txt")
        other.write_text(
            Path(args.text).read_text().replace("e", "\N{GREEK SMALL LETTER EPSILON}"), "utf-8"
        )
        refused = subprocess.run(
            [args.program, other, *command[2:], killed], capture_output=True, text=True, check=False
        )
        if refused.returncode == 0 or "another alphabet" not in refused.stderr:
            sys.exit("a run was resumed on a text with another alphabet")
    print("the resumed run's checkpoint equals the unbroken run's, and another alphabet is refused")


if __name__ == "__main__":
    main()
