"""Results as an SVG bar chart."""

from collections.abc import Sequence
from html import escape

from .case import DEFAULT, FLOOR, OURS, Result
from .report import number

WIDTH, MARGIN, BARS_LEFT, LONGEST_BAR, LINE = 720, 16, 150, 480, 20
COLOURS = {OURS: "#0969da", DEFAULT: "#54aeff", FLOOR: "#d0d7de"}
PEER_COLOUR = "#8c959f"


def chart(results: Sequence[Result]) -> str:
    """Bars for dlspan, its rivals and the floor, each result on its own scale."""
    shapes = []
    y = MARGIN
    for result in results:
        y += LINE
        shapes.append(_text(MARGIN, y - 6, result.case.title, 'font-weight="bold"'))
        shown = {OURS, DEFAULT, FLOOR}.union(*(target.rivals for target in result.case.targets))
        bars = sorted((time, name) for name, time in result.nanoseconds.items() if name in shown)
        for time, name in bars:
            length = round(LONGEST_BAR * time / bars[-1][0])
            label = "hand-written C" if name == FLOOR else name
            shapes += [
                _text(BARS_LEFT - 8, y + 13, label, 'text-anchor="end"'),
                f'<rect x="{BARS_LEFT}" y="{y + 1}" width="{length}" height="{LINE - 4}" '
                f'fill="{COLOURS.get(name, PEER_COLOUR)}"/>',
                _text(BARS_LEFT + length + 6, y + 13, f"{number(time)} ns"),
            ]
            y += LINE
        y += LINE // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + MARGIN}" '
            'font-family="sans-serif" font-size="13" fill="#1f2328">',
            "<title>Time for one call; shorter is better</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
