"""Every chart and heat map as PDF and SVG, drawn with no browser or network."""

from collections.abc import Iterator, Sequence

import vl_convert

from mocl_dist.report import charts
from mocl_dist.report.document import labelled
from mocl_dist.report.model import Chart
from mocl_dist.results.statistics import NamedSweep


def render_figures(sweeps: Sequence[NamedSweep]) -> Iterator[tuple[str, bytes]]:
    """Yield each figure's file name and content. Figures have no titles, as a paper adds captions."""
    for block in labelled(sweeps):
        if isinstance(block, Chart) or block.heat_map:
            figure = block.figure if isinstance(block, Chart) else charts.heat_map(block)
            svg = vl_convert.vegalite_to_svg(figure, config=charts.CONFIG, allowed_base_urls=[])
            yield f"{block.name}.svg", svg.encode()
            yield f"{block.name}.pdf", vl_convert.svg_to_pdf(svg)
