"""Checks "What is missing" in docs/from-pytorch.md against PyTorch's own list of ops, `op_db`.

Each public name there must be either found by a search of the rustdoc, as an item or as an alias, or
listed as missing, and not both.
"""

import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from torch.testing._internal.common_methods_invocations import op_db

ROOT = Path(__file__).parents[1]
SOURCES = ROOT / "crates/railgrad/src"
# An op in one of these modules is known here by its last name. Others need their whole path.
PLAIN_MODULES = ("", "fft", "linalg", "nn.functional", "special")


def pytorch_names() -> set[str]:
    names = {known.name for op in op_db for known in (op, *op.aliases)}
    names = {name.removeprefix("torch.") for name in names}
    return {name for name in names if not any(part.startswith("_") for part in name.split("."))}


def searchable_names() -> set[str]:
    api = (ROOT / "api.txt").read_text("utf-8")
    items = re.findall(r"fn railgrad::(?:Tensor|fft|linalg|special)::(\w+)", api)
    text = "".join(path.read_text("utf-8") for path in SOURCES.rglob("*.rs"))
    lists = re.findall(r"doc\(alias\s*[(=]([^)]*)", text)
    return {*items, *re.findall(r'"([^"]+)"', "".join(lists))}


def listed_patterns() -> list[str]:
    """What the second column of the section's first table names. A `*` stands for any text."""
    section = (ROOT / "docs/from-pytorch.md").read_text("utf-8").split("## What is missing")[1]
    table = next(block for block in section.split("\n\n") if block.startswith("|"))
    cells = [row.split("|")[2] for row in table.splitlines()[2:]]
    return re.findall(r"`([^`]+)`", "".join(cells))


def spelling_faults() -> list[str]:
    """The page of one-liners must have an alias for each name that it spells, and no other."""
    docs, aliases = (SOURCES / "pytorch_names.rs").read_text("utf-8").split("#![doc(alias", 1)
    comments = re.findall(r"^//! .*; +// ([^:\n]*)", docs, re.MULTILINE)
    spelled = {name for comment in comments for name in comment.split(", ")}
    differing = spelled ^ set(re.findall(r'"([^"]+)"', aliases))
    return [f"{name} lacks its spelling or its alias in pytorch_names.rs" for name in differing]


def main() -> None:
    names = pytorch_names()
    searchable = searchable_names()
    patterns = listed_patterns()
    faults = spelling_faults()
    missing = set()
    for name in names:
        module, _, last = name.rpartition(".")
        is_found = name in searchable or (module in PLAIN_MODULES and last in searchable)
        is_listed = any(fnmatchcase(name, pattern) for pattern in patterns)
        if is_found == is_listed:
            faults.append(f"{name} is {'listed, but there' if is_found else 'missing, unlisted'}")
        if not is_found:
            missing.add(name)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            faults.append(f"{pattern} is listed, but PyTorch has no such op")
    if faults:
        sys.exit("\n".join(sorted(faults)))
    print(f"{len(names) - len(missing)} of PyTorch's {len(names)} names are found; the rest listed")


if __name__ == "__main__":
    main()
