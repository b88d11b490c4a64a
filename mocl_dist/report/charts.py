"""Plotly figures as plain values. Plotly reads tags in its labels, so all text is escaped here."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from mocl_dist.report.model import Number

Trace = dict[str, Any]
Point = tuple[float, float | None]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, RED, GREEN, AMBER, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#b4bac2"
METHOD_COLOURS = {"mocl": BLUE, "per_task": GREEN, "sequential": RED, "progprompt": AMBER, "epi": PINK}
CONFIG_COLOURS = {"given": "#59626e", "tuned": BLUE}


def _text(label: str) -> str:
    return escape(label, quote=False)


def _short(value: float | None) -> float | None:
    """Five digits keep the page small, and JSON has no NaN."""
    return float(f"{value:.5g}") if value is not None and math.isfinite(value) else None


def _trace(name: str, points: Sequence[tuple[float | None, float | None]]) -> Trace:
    return {"name": _text(name), "x": [_short(x) for x, _ in points], "y": [_short(y) for _, y in points]}


def dots(name: str, points: Sequence[Point], labels: Iterable[str], **marker: Any) -> Trace:
    hover = {"text": [_text(label) for label in labels], "hovertemplate": "%{text}<br>%{x}: %{y:.1f}"}
    return _trace(name, points) | hover | {"mode": "markers", "marker": {"size": 7} | marker}


def lines(name: str, curves: Iterable[Sequence[Point]], **line: Any) -> Trace:
    """Many curves as one trace, which draws far faster than a trace for each."""
    curves = list(curves)
    joined = [point for curve in curves for point in (*curve, (None, None))]
    mode = "lines+markers" if any(len(curve) == 1 for curve in curves) else "lines"
    return _trace(name, joined) | {"mode": mode, "line": {"width": 2} | line}


def error_bars(numbers: Iterable[Number], colour: str) -> dict[str, Any]:
    return {"array": [_short(each.margin) for each in numbers], "color": colour, "thickness": 1.5, "width": 0}


def axis(title: str, log: bool = False, ticks: Iterable[float] = ()) -> dict[str, Any]:
    fixed = {"tickvals": values} if (values := sorted(set(ticks))) else {}
    return {"title": {"text": _text(title)}, "type": "log" if log else "linear"} | fixed


def counting_axis(title: str, last: int) -> dict[str, Any]:
    """Plotly would put a tick at epoch 1.5."""
    return axis(title) | ({"dtick": 1} if last < 8 else {})


def figure(traces: Iterable[Trace], x: dict[str, Any], y: dict[str, Any]) -> dict[str, Any]:
    return {"data": [trace for trace in traces if trace["x"]], "layout": {"xaxis": x, "yaxis": y}}


def _by_row(traces: list[Trace], labels: Sequence[str], x: dict[str, Any], height: int) -> dict[str, Any]:
    rows = {
        "tickvals": list(range(len(labels))),
        "ticktext": [_text(label) for label in labels],
        "range": [len(labels) - 0.5, -0.5],
        "showgrid": False,
        "ticklabelstandoff": 8,
    }
    drawn = figure(traces, x, rows)
    drawn["layout"]["height"] = height
    return drawn


def bars(values: dict[str, float], title: str) -> dict[str, Any]:
    trace = _trace(title, [(value, row) for row, value in enumerate(values.values())])
    trace |= {"type": "bar", "orientation": "h", "width": 0.4, "marker": {"color": BLUE}, "hoverinfo": "x"}
    return _by_row([trace | {"showlegend": False}], list(values), axis(title) | {"rangemode": "tozero"}, 290)


def intervals(labels: Sequence[str], by_config: dict[str, list[Number]], title: str) -> dict[str, Any]:
    """A row for each label, holding each config's mean and interval."""
    traces = []
    for place, (config, numbers) in enumerate(by_config.items()):
        offset, colour = 0.3 * (place - (len(by_config) - 1) / 2), CONFIG_COLOURS[config]
        trace = _trace(config, [(number.value, row + offset) for row, number in enumerate(numbers)])
        trace |= {"mode": "markers", "marker": {"size": 8, "color": colour}}
        trace |= {"text": [_text(str(number)) for number in numbers], "hoverinfo": "text+name"}
        traces.append(trace | {"error_x": error_bars(numbers, colour)})
    return _by_row(traces, labels, axis(title), 90 + 36 * len(labels))
