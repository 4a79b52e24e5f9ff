"""A sweep as one HTML file, with no script and nothing to fetch."""

import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from migrate.benchmark.measurements import Measurement

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 440, 70, 140, 16, 52
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f23; background: #fff; max-width: 900px; margin: 2rem auto;
  padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 1rem 0 }
th, td { padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #e1e4e8 }
figure { margin: 0 } figcaption { color: #57606a } summary { cursor: pointer } pre, p { white-space: pre-wrap }
svg { width: 100%; font-size: 13px }
"""


@dataclass(frozen=True)
class _Axis:
    """Logarithmic, since batch sizes are."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        return cls(min(values) / 1.5, max(values) * 1.5, start, end)

    def place(self, value: float) -> float:
        return self.start + (self.end - self.start) * math.log(value / self.low) / math.log(self.high / self.low)

    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        steps = (1, 2, 5) if self.high / self.low < 3000 else (1,)
        return [tick for power in powers for step in steps if self.low <= (tick := step * 10.0**power) <= self.high]


def render_page(title: str, summary: str, measurements: Sequence[Measurement]) -> str:
    """`summary` is HTML."""
    details = "".join(
        f"<details><summary>Batch size {each.batch_size}, concurrency {each.concurrency}</summary>"
        f"{each._repr_html_()}</details>\n"
        for each in measurements
    )
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{html.escape(title)}</h1>\n"
        f"{_figure([each for each in measurements if min(each.rows_per_second, each.p50_ms) > 0])}\n{summary}\n"
        f"{'<h2>Each measurement</h2>' if details else ''}\n{details}</html>\n"
    )


def _figure(points: Sequence[Measurement]) -> str:
    if not points:
        return ""
    x = _Axis.around([each.rows_per_second for each in points], _LEFT, _WIDTH - _RIGHT)
    y = _Axis.around([time for each in points for time in (each.p50_ms, each.p99_ms)], _HEIGHT - _BOTTOM, _TOP)
    shapes = list(_grid(x, y))
    for number, rows in enumerate(dict.fromkeys(each.batch_size for each in points)):
        shapes += _series([each for each in points if each.batch_size == rows], number, x, y)
    return (
        f'<figure><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Latency against throughput">'
        f"{''.join(shapes)}</svg><figcaption>Dots are p50, with a line up to p99. The number by each is its "
        "concurrency. Lower and further right is better.</figcaption></figure>"
    )


def _grid(x: _Axis, y: _Axis) -> Iterator[str]:
    for tick in x.ticks():
        yield f'<path d="M{x.place(tick):.1f} {y.start}V{y.end}" stroke="#e1e4e8"/>'
        yield f'<text x="{x.place(tick):.1f}" y="{y.start + 18}" text-anchor="middle">{_short(tick)}</text>'
    for tick in y.ticks():
        yield f'<path d="M{x.start} {y.place(tick):.1f}H{x.end}" stroke="#e1e4e8"/>'
        yield f'<text x="{x.start - 8}" y="{y.place(tick) + 4:.1f}" text-anchor="end">{_short(tick)}</text>'
    yield f'<path d="M{x.start} {y.end}V{y.start}H{x.end}" fill="none" stroke="#57606a"/>'
    yield f'<text x="{(x.start + x.end) / 2}" y="{_HEIGHT - 10}" text-anchor="middle">throughput, rows a second</text>'
    yield f'<text transform="translate(16 {(y.start + y.end) / 2}) rotate(-90)" text-anchor="middle">latency, ms</text>'


def _series(points: Sequence[Measurement], number: int, x: _Axis, y: _Axis) -> Iterator[str]:
    colour, legend = _COLOURS[number % len(_COLOURS)], _TOP + 14 + 22 * number
    places = [(round(x.place(each.rows_per_second), 1), round(y.place(each.p50_ms), 1)) for each in points]
    line = " ".join(f"{across},{up}" for across, up in places)
    yield f'<g fill="{colour}"><polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
    for each, (across, up) in zip(points, places, strict=True):
        tip = f"{each.rows_per_second:,.0f} rows/s, p50 {each.p50_ms:.2f} ms, p99 {each.p99_ms:.2f} ms"
        yield f'<path d="M{across} {up}V{y.place(each.p99_ms):.1f}m-4 0h8" stroke="{colour}" opacity=".55"/>'
        yield f'<circle cx="{across}" cy="{up}" r="4.5"><title>{tip}</title></circle>'
        yield f'<text x="{across + 8}" y="{up + 14}">{each.concurrency}</text>'
    yield f'<path d="M{x.end + 16} {legend - 4}h20" stroke="{colour}" stroke-width="3"/>'
    yield f'<text x="{x.end + 42}" y="{legend}">batch {points[0].batch_size}</text></g>'


def _short(value: float) -> str:
    scale, suffix = next(pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (0, "")) if value >= pair[0])
    return f"{value / (scale or 1):g}{suffix}"
