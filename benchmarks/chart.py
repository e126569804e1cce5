"""The headline comparison as SVG, in colours that read on a light page and on a dark one."""

from collections.abc import Mapping
from html import escape

from benchmarks.report import number

_OURS, _OTHERS, _INK = "#2f81f7", "#8b949e", "#737c87"
_LABELS, _BAR, _PANEL, _ROW = 230, 190, 270, 26


def draw(panels: Mapping[str, Mapping[str, float]]) -> str:
    """One panel of bars for each title. All have the same names, and the first is highlighted."""
    names = list(next(iter(panels.values())))
    width, height = _LABELS + _PANEL * len(panels), _ROW * (len(names) + 1) + 8
    shapes = [
        _text(_LABELS - 10, row, name, 'text-anchor="end"') for row, name in enumerate(names, 1)
    ]
    for panel, (title, values) in enumerate(panels.items()):
        x = _LABELS + _PANEL * panel
        shapes.append(_text(x, 0, title, 'font-weight="600"'))
        for row, name in enumerate(names, 1):
            length = max(round(_BAR * values[name] / max(values.values())), 1)
            shapes.append(
                f'<rect x="{x}" y="{_ROW * row + 5}" width="{length}" height="17" rx="2" '
                f'fill="{_OURS if row == 1 else _OTHERS}"/>'
            )
            shapes.append(_text(x + length + 6, row, number(values[name])))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" font-family="system-ui, sans-serif" '
            f'font-size="13" fill="{_INK}">',
            f"<title>{escape('; '.join(panels))}</title>",
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, row: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{_ROW * row + 18}" {attributes}>{escape(text)}</text>'
