"""Draws railgrad's speed against PyTorch's as an SVG: a bar for each workload, on a log scale."""

import math
from html import escape

WIDTH, HEIGHT = 880, 330
LEFT, RIGHT, TOP, BOTTOM = 56, 870, 48, 222  # the edges of the plot
FASTER, SLOWER, INK = "#2a7ab0", "#c8552b", "#333"


def draw(ratios: dict[str, float], setting: str) -> str:
    """The bars rise or fall from a ratio of 1, in the order of their size."""
    low = math.floor(math.log2(min(0.5, *ratios.values())))
    high = math.ceil(math.log2(max(2, *ratios.values())))

    def height(ratio: float) -> float:
        return BOTTOM - (math.log2(ratio) - low) / (high - low) * (BOTTOM - TOP)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'

    parts = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 20, "railgrad's speed, in multiples of PyTorch's", 'font-size="15"'),
        text(LEFT, 37, setting),
    ]
    for ratio in (2.0**power for power in range(low, high + 1)):
        y, colour = height(ratio), INK if ratio == 1 else "#ddd"
        parts.append(f'<path d="M{LEFT} {y:.1f}H{RIGHT}" stroke="{colour}"/>')
        parts.append(
            text(LEFT - 6, y + 4, f"{ratio:g}\N{MULTIPLICATION SIGN}", 'text-anchor="end"')
        )
    step = (RIGHT - LEFT) / len(ratios)
    for nth, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        x, colour = LEFT + (nth + 0.5) * step, FASTER if ratio >= 1 else SLOWER
        bar = f"M{x:.1f} {height(1):.1f}V{height(ratio):.1f}"
        parts.append(f'<path d="{bar}" stroke="{colour}" stroke-width="{0.75 * step:.1f}"/>')
        turned = f'text-anchor="end" transform="rotate(-60 {x:.1f} {BOTTOM + 8})"'
        parts.append(text(x + 3, BOTTOM + 10, name, turned))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'font-family="sans-serif" font-size="11" fill="{INK}">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])
