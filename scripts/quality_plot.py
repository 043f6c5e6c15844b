"""KLD against file size, as SVG: a panel for each model, with KLD on a logarithmic axis."""

import math
from typing import NamedTuple

COLOURS = ["#888888", "#0072b2", "#d55e00"]
WIDTH, HEIGHT, LEFT, TOP = 300, 300, 56, 56


class Point(NamedTuple):
    panel: str
    series: int
    size: int
    kld: float
    label: str = ""


def _text(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#222222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def _panel(points: list[Point], left: int) -> list[str]:
    smallest, largest = min(p.size for p in points) * 0.96, max(p.size for p in points) * 1.08
    lowest, highest = min(p.kld for p in points) / 1.5, max(p.kld for p in points) * 1.5

    def x(size: float) -> float:
        return left + WIDTH * (size - smallest) / (largest - smallest)

    def y(kld: float) -> float:
        return TOP + HEIGHT * math.log(highest / kld) / math.log(highest / lowest)

    parts = [_text(left + WIDTH / 2, TOP - 8, f"SmolLM2-{points[0].panel}: KLD against size in MB")]
    for kld in (digit * 10.0**power for power in range(-4, 1) for digit in (1, 2, 5)):
        if lowest < kld < highest:
            parts.append(f'<path d="M{left} {y(kld):.0f}h{WIDTH}" stroke="#dddddd"/>')
            parts.append(_text(left - 4, y(kld) + 4, f"{kld:g}", "end"))
    step = next(step for step in (10, 20, 50, 100, 200, 500) if (largest - smallest) / 1e6 / step < 6)
    for megabytes in range(math.ceil(smallest / 1e6 / step) * step, int(largest / 1e6), step):
        parts.append(f'<path d="M{x(megabytes * 1e6):.0f} {TOP}v{HEIGHT}" stroke="#dddddd"/>')
        parts.append(_text(x(megabytes * 1e6), TOP + HEIGHT + 16, str(megabytes)))
    for point in points:
        parts.append(f'<circle cx="{x(point.size):.1f}" cy="{y(point.kld):.1f}" r="4" fill="{COLOURS[point.series]}"/>')
        if point.label:
            parts.append(_text(x(point.size) + 6, y(point.kld) - 3, point.label, "start", "#666666"))
    return parts


def plot(points: list[Point], series: list[str]) -> str:
    panels = list(dict.fromkeys(point.panel for point in points))
    size = f'width="{max(len(panels), 2) * (LEFT + WIDTH) + 16}" height="{TOP + HEIGHT + 28}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts.append(f'<rect {size} fill="white"/>')
    for i, name in enumerate(series):
        parts.append(f'<circle cx="{LEFT + 220 * i}" cy="16" r="4" fill="{COLOURS[i]}"/>')
        parts.append(_text(LEFT + 220 * i + 10, 20, name, "start"))
    for i, panel in enumerate(panels):
        parts += _panel([point for point in points if point.panel == panel], LEFT + i * (LEFT + WIDTH))
    return "\n".join([*parts, "</svg>\n"])
