"""Fails if an item has left the public API and the changelog does not name it: `breaks.py CHANGELOG NEW OLD...`."""

import re
import sys
from pathlib import Path


def names_of(line: str) -> set[str]:
    """The words that name the item on a line of api.txt.

    >>> sorted(names_of("pub fn railgrad::optim::Adam::steps(&self) -> usize"))
    ['Adam', 'steps']
    >>> sorted(names_of("pub fn railgrad::autograd::grad(&railgrad::Tensor)"))
    ['grad']
    >>> sorted(names_of("impl<T: Into<f64>> From<Vec<T>> for &railgrad::nn::Linear"))
    ['From', 'Linear']
    """
    while (plain := re.sub(r"<[^<>]*>", "", line.replace("->", ""))) != line:
        line = plain
    if implemented := re.match(
        r"(?:unsafe )?impl !?(?:\w+::)*(\w+)\S* for \W*(?:mut |dyn )?(?:\w+::)*(\w+)", line
    ):
        return set(implemented.groups())
    path = re.search(r"\w+(?:::\w+)+", line)
    *parents, own = path.group().split("::") if path else line.split()[-1:]
    return {own, *(parent for parent in parents[-1:] if parent[0].isupper())}


def items(listing: str) -> set[str]:
    """The lines of an api.txt, without the shape of fields that are all private.

    >>> items("pub struct a::B(_, _)")
    {'pub struct a::B'}
    """
    return {re.sub(r"^(pub struct [^(]+)\([_, ]+\)$", r"\1", line) for line in listing.splitlines()}


def entries(changelog: str) -> list[set[str]]:
    r"""The words in code spans of each table row and list item of the newest section.

    >>> [sorted(words) for words in entries("# Log\n## New\n- `a::b` c\n  `d`\n| `e` |\n## Old\n- `f`")]
    [[], ['a', 'b', 'd'], ['e']]
    """
    newest = changelog.split("\n## ")[1]
    rows = re.split(r"\n(?=[-|#])", newest)
    return [set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", row)))) for row in rows]


def main() -> None:
    changelog, new, *olds = (Path(path).read_text(encoding="utf-8") for path in sys.argv[1:])
    gone = set().union(*map(items, olds)) - items(new)
    named = entries(changelog)
    unnamed = sorted(line for line in gone if not any(names_of(line) <= words for words in named))
    for line in unnamed:
        print(
            f"{line}\n    needs an entry that names {' and '.join(sorted(names_of(line)))}",
            file=sys.stderr,
        )
    if unnamed:
        sys.exit(
            "These lines leave the public API, and CHANGELOG.md gives no upgrade step: see docs/stability.md."
        )


if __name__ == "__main__":
    main()
