"""Draws docs/speed.svg from the tables of docs/performance.md: a panel of bars for each peer."""

import math
import re
import statistics
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
# The heading above each table, and its panel's title.
PANELS = {
    "Whole models": "training, over PyTorch",
    "GGUF files": "over llama.cpp",
    "ONNX models": "over ONNX Runtime",
}
WIDTH, HEIGHT = 880, 310
LEFT, RIGHT, TOP, BOTTOM = 44, 874, 66, 206  # the edges of the plot
GAP = 1.5  # between panels, in bars
FASTER, SLOWER, INK = "#2a7ab0", "#c8552b", "#333"


def read(page: str, heading: str) -> dict[str, float]:
    """The column `ratio` of the first table under `heading`, for the rows that name a workload."""
    table = re.search(r"(?m)(^\|.*\n)+", page.split(f"\n## {heading}\n")[1])
    assert table, f"there is no table under {heading}"
    head, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table[0].splitlines())
    column = head.index("ratio")
    return {row[0].strip("`"): float(row[column]) for row in rows if row[0].startswith("`")}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def draw(panels: dict[str, dict[str, float]], caption: str) -> str:
    """The bars rise or fall from a ratio of 1 on a log scale, in the order of their size."""
    ratios = [ratio for panel in panels.values() for ratio in panel.values()]
    low = math.floor(math.log2(min(0.5, *ratios)))
    high = math.ceil(math.log2(max(2, *ratios)))

    def height(ratio: float) -> float:
        return BOTTOM - (math.log2(ratio) - low) / (high - low) * (BOTTOM - TOP)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    parts.append(text(LEFT, 20, caption, 'font-size="14"'))
    for ratio in (2.0**power for power in range(low, high + 1)):
        y, colour = height(ratio), INK if ratio == 1 else "#ddd"
        parts.append(f'<path d="M{LEFT} {y:.1f}H{RIGHT}" stroke="{colour}"/>')
        label = f"{ratio:g}\N{MULTIPLICATION SIGN}"
        parts.append(text(LEFT - 6, y + 4, label, 'text-anchor="end"'))
    step = (RIGHT - LEFT) / (len(ratios) + GAP * (len(panels) - 1))
    x = float(LEFT)
    for title, panel in panels.items():
        parts.append(text(x, 43, title, 'font-size="12" font-weight="bold"'))
        mean = statistics.geometric_mean(panel.values())
        parts.append(text(x, 57, f"geometric mean {mean:.2f}", 'font-size="11"'))
        for name, ratio in sorted(panel.items(), key=lambda item: -item[1]):
            middle, colour = x + step / 2, FASTER if ratio >= 1 else SLOWER
            bar = f"M{middle:.1f} {height(1):.1f}V{height(ratio):.1f}"
            parts.append(f'<path d="{bar}" stroke="{colour}" stroke-width="{0.75 * step:.1f}"/>')
            turned = f'text-anchor="end" transform="rotate(-60 {middle:.1f} {BOTTOM + 6})"'
            parts.append(text(middle + 3, BOTTOM + 8, name, turned))
            x += step
        x += GAP * step
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'font-family="sans-serif" font-size="9" fill="{INK}">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])


def main() -> None:
    page = (DOCS / "performance.md").read_text("utf-8")
    machine = re.search(r"All figures are from (.*?\))", page)
    assert machine, "the page does not name its machine"
    panels = {title: read(page, heading) for heading, title in PANELS.items()}
    chart = draw(panels, f"railgrad's speed as a multiple of each peer's, on {machine[1]}")
    (DOCS / "speed.svg").write_text(chart, "utf-8")


if __name__ == "__main__":
    main()
