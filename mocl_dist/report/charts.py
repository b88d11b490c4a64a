"""Builds Vega-Lite specifications as plain dicts. The page and the figure files share them."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from mocl_dist.report.model import Number, Row, Table, one_line

Spec = dict[str, Any]

# Okabe and Ito's colours, which stay apart for colour-blind readers, then some of Paul Tol's.
BLUE, RED, GREEN, AMBER, PINK, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
PALETTE = (BLUE, GREEN, RED, AMBER, PINK, SKY, "#999933", "#8866cc", "#aa4455", "#44aa99", "#997755")
INK, QUIET, GREY, GRID = "#1c2430", "#59626e", "#8b94a0", "#e6e9ed"  # page.css maps these for the dark theme
SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right")
STAR = "M0,-1.2L.3,-.4L1.15,-.37L.48,.16L.7,.97L0,.5L-.7,.97L-.48,.16L-1.15,-.37L-.3,-.4Z"
CROSS = "M-1,-.7L-.7,-1L0,-.3L.7,-1L1,-.7L.3,0L1,.7L.7,1L0,.3L-.7,1L-1,.7L-.3,0Z"
WIDTH, HEIGHT, ROW_HEIGHT = 360, 200, 24  # in pixels, without the axes; the page stretches the width
PHONE_WIDTH = 230  # what a 320-pixel screen leaves beside a vertical axis
LONG_LABEL, LONG_ON_PHONE = 24, 12  # a label with more characters goes above its bar, not beside it
CHARACTER, LINE = 6, 14  # the rough width and height of a label's character, in pixels
_TEXT = {"labelFontSize": 12, "labelColor": INK, "titleFontSize": 12, "titleColor": QUIET}
CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": _TEXT
    | {"titleFontWeight": 400, "gridColor": GRID, "domain": False, "ticks": False, "labelPadding": 6},
    "axisX": {"labelSeparation": 8},
    "legend": _TEXT
    | {"orient": "top", "title": None, "offset": 8, "labelLimit": 320, "symbolOpacity": 1, "symbolSize": 70},
}


class Style(NamedTuple):
    colour: str
    shape: str = "circle"
    size: int = 55


def styles_for(names: Iterable[str]) -> dict[str, Style]:
    """Give each name a colour and a shape. The shapes keep a figure readable when printed in grey."""
    return dict(zip(dict.fromkeys(names), map(Style, cycle(PALETTE), cycle(SHAPES)), strict=False))


def _plain(value: Any) -> Any:
    """Prepare a value for JSON: round floats to five digits to keep the page small, and drop NaN."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return one_line(value) if isinstance(value, str) else value


def _figure(
    rows: Sequence[Row], encoding: Spec, layers: list[Spec], height: int = HEIGHT, **more: Any
) -> Spec:
    """Assemble a chart. Every row needs a `tip`, which is its tooltip.

    Users' text goes only into the data, where Vega never evaluates it as an expression.
    """
    whole = {"data": {"values": rows}, "encoding": encoding | {"tooltip": {"field": "tip"}}, "layer": layers}
    return _plain(whole | {"width": WIDTH, "height": height, "params": _room(WIDTH)} | _on_phones() | more)


def _room(pixels: int) -> list[Spec]:
    """Declare how wide a legend may be."""
    return [{"name": "room", "value": pixels}]


def _on_phones(**fields: Any) -> Spec:
    """Name the fields that the page replaces on a narrow screen."""
    return {"usermeta": {"narrow": {"params": _room(PHONE_WIDTH), **fields}}}


def _layer(kind: str, encoding: Spec | None = None, **mark: Any) -> Spec:
    return {"mark": {"type": kind, **mark}, "encoding": encoding or {}}


def _where(rows: Sequence[Row], field: str, layer: Spec, present: bool = True) -> list[Spec]:
    """Limit a layer to the rows that have `field`, or to those that lack it if `present` is false.

    The result is a list of that one layer, or an empty list if no row would be drawn.
    """
    if not any((row.get(field) is not None) == present for row in rows):
        return []
    test = f"isValid(datum.{field})"
    return [layer | {"transform": [{"filter": test if present else f"!{test}"}]}]


def linear(title: str, **scale: Any) -> Spec:
    scale = {"zero": False, "padding": 10, "nice": False} | scale
    return {"type": "quantitative", "title": title, "scale": scale, "axis": {"tickCount": 6}}


def counting(title: str, first: int, last: int) -> Spec:
    """Make an axis for counts, such as epochs, with up to eight ticks that all fall on whole numbers."""
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    step = next(step for step in steps if step * 8 > last - first)
    ticks = [tick for tick in range(0, last + 1, step) if tick >= first]
    return linear(title, domain=[first, max(last, first + 1)]) | {"axis": {"values": ticks, "format": "d"}}


def _log_ticks(low: float, high: float) -> list[float]:
    """Choose a few round ticks. Vega would label 1 to 9 in every decade, and those labels overlap."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
        candidates = (digit * 10.0**power for power in powers for digit in digits)
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= 6:
            break
    return ticks if len(ticks) > 1 else [low, high]


def numeric(title: str, values: Iterable[float], log: bool, listed: bool) -> Spec:
    """Make a linear or logarithmic axis for a parameter. If `listed`, each of its values gets a tick."""
    ticks = sorted(set(values))
    if log and not listed and len(ticks) > 1:
        ticks = _log_ticks(ticks[0], ticks[-1])
    spec = linear(title)
    if log:
        spec["scale"] = {"type": "log", "padding": 10, "nice": False}
    if log or listed:
        spec["axis"] = {"values": ticks, "format": ",.3~r", "labelOverlap": "greedy"}
    return spec


def nominal(title: str | None, names: Iterable[str], **axis: Any) -> Spec:
    axis = {"labelAngle": 0, "labelLimit": 200} | axis
    return {"type": "nominal", "title": title, "scale": {"domain": list(dict.fromkeys(names))}, "axis": axis}


def _series(rows: Sequence[Row], styles: Mapping[str, Style], legend: bool = True) -> tuple[Spec, Spec]:
    """Return the encoding that colours each series, and the layer that draws the points."""
    present = {row["series"] for row in rows}
    shown = {name: style for name, style in styles.items() if name in present}
    colours, shapes, sizes = map(list, zip(*shown.values(), strict=True))
    entry_width = CHARACTER * max(map(len, shown)) + 28  # the pixels of the longest name and its symbol
    columns = {"expr": f"max(1, floor(room / {entry_width}))"}
    key = {"columns": columns} if legend and len(shown) > 1 else None

    def channel(values: list[str]) -> Spec:
        scale = {"domain": list(shown), "range": values}
        return {"field": "series", "type": "nominal", "scale": scale, "legend": key}

    size = {"expr": f"{sizes}[indexof(domain('color'), datum.series)]"}
    points = _layer("point", {"shape": channel(shapes)}, size=size, filled=True, opacity=0.95)
    return {"color": channel(colours)}, points


def _with(layer: Spec, encoding: Spec | None = None, **mark: Any) -> Spec:
    return {"mark": layer["mark"] | mark, "encoding": layer["encoding"] | (encoding or {})}


def _stacked(rows: Sequence[Row], styles: Mapping[str, Style]) -> list[Row]:
    """Sort the rows so that series that come later in `styles` are drawn on top."""
    places = {name: place for place, name in enumerate(styles)}
    return sorted(rows, key=lambda row: places[row["series"]])


def _xy(x: Spec, y: Spec) -> Spec:
    return {"x": {"field": "x"} | x, "y": {"field": "y"} | y}


def _bar(axis: str, low: str, high: str) -> Spec:
    return {axis: {"field": low}, f"{axis}2": {"field": high}}


def interval(number: Number) -> Row:
    """Return the fields that give a row its error bar, if the number has a margin."""
    if number.value is None or number.margin is None:
        return {}
    return {"low": number.value - number.margin, "high": number.value + number.margin}


def has_intervals(rows: Sequence[Row]) -> bool:
    return any("low" in row for row in rows)


def side_by_side(place: int, count: int, spacing: float) -> float:
    """Return the `shift` of one of `count` markers that are spread evenly around the same position."""
    return spacing * (place - (count - 1) / 2)


def scatter(rows: Sequence[Row], styles: Mapping[str, Style], x: Spec, y: Spec, joined: bool = False) -> Spec:
    """Draw a point for each row, and with `joined` a line through each series.

    A row holds `series`, `x` and `y`. It may also hold an interval, a sideways `shift` in pixels, and the
    `best` score so far. A row whose `y` is None is drawn below the plot, so that it suggests no score.
    """
    colour, points = _series(rows, styles)
    shift: Spec = {"xOffset": {"expr": "datum.shift || 0"}}
    best = {"y": {"field": "best"}, "color": {"value": GREY}}
    unscored = _where(rows, "y", _with(points, {"y": {"value": HEIGHT + 8}}), present=False)
    layers = _where(rows, "best", _layer("line", best, interpolate="step-after", strokeWidth=1))
    if joined:
        layers.append(_layer("line", strokeWidth=1.2, **shift))
    layers += [
        *_where(rows, "low", _layer("rule", _bar("y", "low", "high"), strokeWidth=1.5, **shift)),
        *_where(rows, "y", _with(points, **shift)),
        *unscored,
    ]
    if unscored:
        x = x | {"axis": x["axis"] | {"labelPadding": 18}}
    return _with_room_for_labels(_figure(_stacked(rows, styles), _xy(x, y) | colour, layers))


def _with_room_for_labels(figure: Spec) -> Spec:
    """Turn the names along the horizontal axis upright wherever they would overlap."""
    x = figure["encoding"]["x"]
    if x["type"] != "nominal":
        return figure
    names = x["scale"]["domain"]
    needed = CHARACTER * (1 + max(len(str(name)) for name in names)) * len(names)
    upright = {"encoding": figure["encoding"] | {"x": x | {"axis": x["axis"] | {"labelAngle": -90}}}}
    if needed > WIDTH:
        return figure | upright
    return figure | _on_phones(**upright) if needed > PHONE_WIDTH else figure


def curves(rows: Sequence[Row], styles: Mapping[str, Style], x: Spec, y: Spec) -> Spec:
    """Draw a line for each `curve`, coloured by its `series`, through the rows' `x` and `y`.

    In a row with `cut` set, `y` is only an upper bound. It is drawn as a hollow triangle on a dotted line.
    """
    colour, points = _series(rows, styles)
    each = {"detail": {"field": "curve"}}
    bounds = _where(rows, "cut", _layer("point", shape="triangle-down", size=32, strokeWidth=1, opacity=1))
    layers = [_layer("line", each, strokeWidth=0.8, strokeDash=[2, 3])] if bounds else []
    layers += [
        _layer(
            "line", each | {"y": {"field": "known"}}, strokeWidth=1.6, invalid="break-paths-filter-domains"
        ),
        *_where(rows, "cut", points, present=False),
        *bounds,
    ]
    known = [{"calculate": "datum.cut ? null : datum.y", "as": "known"}]
    return _figure(_stacked(rows, styles), _xy(x, y) | colour, layers, transform=known)


def intervals(rows: Sequence[Row], styles: Mapping[str, Style], x: Spec, gaps: bool = False) -> Spec:
    """Draw a point with a horizontal error bar for each row.

    A row holds `series`, `x` and a label `y`. It may also hold an interval, a wider one from `outer_low` to
    `outer_high`, and a vertical `shift`. With `gaps`, the chart has a dashed line at 0 and no legend, since
    the labels already name the series.
    """
    colour, points = _series(rows, styles, legend=not gaps)
    shift: Spec = {"yOffset": {"expr": "datum.shift || 0"}}
    layers = []
    if gaps:
        full_height = {"y": {"value": 0}, "y2": {"value": "height"}, "color": {"value": QUIET}}
        at_zero = {"data": {"values": [{"x": 0, "tip": "the best"}]}}
        layers.append(_layer("rule", full_height, strokeDash=[3, 3]) | at_zero)
    layers += [
        *_where(rows, "outer_low", _layer("rule", _bar("x", "outer_low", "outer_high"))),
        *_where(rows, "low", _layer("rule", _bar("x", "low", "high"), strokeWidth=4, opacity=0.55, **shift)),
        _with(points, **shift),
    ]
    return _labelled_rows(rows, x, colour, layers)


def _labelled_rows(rows: Sequence[Row], x: Spec, colour: Spec, layers: list[Spec]) -> Spec:
    """Assemble a chart with a row for each label `y`.

    Long labels go above their bars, where they have the plot's whole width even on a phone.
    """
    names = list(dict.fromkeys(row["y"] for row in rows))
    longest = max(map(len, names))

    def above(pixels: int) -> Spec:
        """Put the labels above the bars, wrapped to this width."""
        columns = pixels // CHARACTER
        further_lines = max(len(textwrap.wrap(name, columns, break_on_hyphens=False)) for name in names) - 1
        line = f"regexp('(.{{1,{columns}}})( |$)|(.{{{columns}}})', 'g')"
        y = nominal(
            None,
            names,
            labelExpr=f"split(trim(replace(datum.label, {line}, '$1$3\\n')), '\\n')",
            labelAlign="left",
            labelBaseline="bottom",
            labelPadding=0,
            labelOffset=-9 - LINE * further_lines,
            labelLimit=0,
            grid=True,  # leads the eye from a label to its bar, which may be far to the right
        )
        height = (ROW_HEIGHT + LINE * (1 + further_lines)) * len(names)
        return {"encoding": _figure(rows, _xy(x, y) | colour, layers)["encoding"], "height": height}

    figure = _figure(rows, _xy(x, nominal(None, names)) | colour, layers, _height_of(len(names)))
    if longest > LONG_LABEL:
        figure |= above(WIDTH)
    if longest > LONG_ON_PHONE:
        figure |= _on_phones(**above(PHONE_WIDTH))
    return figure


def _height_of(labels: int) -> int:
    return max(ROW_HEIGHT * labels, min(HEIGHT, 2 * ROW_HEIGHT * labels))


def bars(values: Mapping[str, float], title: str) -> Spec:
    rows = [{"x": value, "y": name, "tip": f"{value:.2f}"} for name, value in values.items()]
    x = linear(title, domain=[0, 1], padding=0)
    return _labelled_rows(rows, x, {}, [_layer("bar", color=BLUE, size=14)])


def heat_map(table: Table) -> Spec:
    """Draw a heat map for a figure file. The page does not use this, as it shades the table itself."""
    rows = [
        {"x": column, "y": row[0], "shade": cell.shade or 0, "tip": cell.figure}
        for row in table.rows
        for column, cell in zip(table.columns, row, strict=True)
        if isinstance(cell, Number)
    ]
    x = nominal(table.heat_map, table.columns[1:], labelAngle=-40)
    y = nominal(table.columns[0], (str(row[0]) for row in table.rows))
    scale = {"domain": [0, 1], "range": ["#f3f7fa", "#005a8f"], "interpolate": "rgb"}
    fill = {"field": "shade", "type": "quantitative", "scale": scale, "legend": None}
    ink = {"condition": {"test": "datum.shade > 0.72", "value": "white"}, "value": INK}
    layers = [
        _layer("rect", {"color": fill}, stroke="white", strokeWidth=2),
        _layer("text", {"text": {"field": "tip"}, "color": ink}, fontSize=12),
    ]
    return _figure(rows, _xy(x, y), layers, 30 * len(table.rows), width=46 * len(table.rows))
