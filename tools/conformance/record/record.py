"""Records PyTorch's answers into ../recorded: `python record.py [GROUP...]`."""

import importlib
import sys
from pathlib import Path

from recorder import Recorder


def main() -> None:
    here = Path(__file__).parent
    known = sorted(file.stem.removeprefix("group_") for file in here.glob("group_*.py"))
    for group in sys.argv[1:] or known:
        recorder = Recorder(group)
        importlib.import_module(f"group_{group}").record(recorder)
        recorder.save(here.parent / "recorded")
        print(f"{group}: {len(recorder.cases)} cases")


if __name__ == "__main__":
    main()
