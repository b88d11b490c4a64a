"""Renders `report.html`, a single file that needs no network."""

import base64
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import vl_convert
from jinja2 import Environment, PackageLoader, StrictUndefined

from mocl_dist.errors import counted
from mocl_dist.report import charts
from mocl_dist.report.cautions import unfinished
from mocl_dist.report.document import sections, title_of, with_label
from mocl_dist.report.formats import table_files
from mocl_dist.report.model import CONTROLS, MOST_RANKED, Table, one_line, slug
from mocl_dist.results.statistics import NamedSweep

PACKAGE = Path(__file__).parent


def _vega_script() -> str:
    """Bundle Vega's JavaScript. That takes seconds, so it is cached in `__pycache__` if possible."""
    kept = PACKAGE / "__pycache__" / f"vega-{vl_convert.__version__}.js"  # type: ignore[attr-defined]
    end = "\n// end"  # a cached file without this ending is still being written
    with suppress(OSError, UnicodeDecodeError):
        if (script := kept.read_bytes().decode()).endswith(end):
            return script
    script = vl_convert.javascript_bundle() + end  # type: ignore[call-arg]
    with suppress(OSError):
        kept.parent.mkdir(exist_ok=True)
        kept.write_bytes(script.encode())
    return script


def _facts(sweeps: Sequence[NamedSweep]) -> list[str]:
    """List the facts for the page's header, keeping only those that hold for every sweep."""

    def of(sweep: NamedSweep) -> list[str]:
        spec = sweep.spec
        sizes = {"task": spec.learnt_tasks, "order": spec.orders, "seed": spec.seeds, "method": spec.methods}
        search = [f"{spec.search.strategy} search"] if spec.search else []
        return [spec.backbone.model, *(counted(len(each), noun) for noun, each in sizes.items()), *search]

    shared = [fact for fact in of(sweeps[0]) if all(fact in of(sweep) for sweep in sweeps)]
    return [counted(len(sweeps), "variant"), *shared] if len(sweeps) > 1 else shared


def _spelt_out(text: str) -> str:
    """Replace the control characters in a listing, except newlines, with Unicode escapes.

    A sweep file stays valid, because YAML has already quoted any text that holds such characters.
    """
    return CONTROLS.sub(lambda match: "\n" if match[0] == "\n" else f"\\u{ord(match[0]):04x}", text)


def _downloads(table: Table, label: str, title: str, warning: str) -> str:
    """Pack the files that a reader can save from a table. They are compressed to keep the page small."""
    files: dict[str, object] = {**table_files(with_label(table, label), title, warning)}
    if table.heat_map:
        files["figure"] = charts.heat_map(table)
    return base64.b64encode(zlib.compress(json.dumps(files).encode())).decode()


def render_page(sweeps: Sequence[NamedSweep], title: str | None = None) -> str:
    title, warning = title or title_of(sweeps), unfinished(sweeps)
    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "slug": slug, "spelt_out": _spelt_out}
    environment.filters["one_line"] = one_line
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    descriptions = {sweep.spec.description for sweep in sweeps}
    return environment.get_template("page.html").render(
        title=title,
        description=descriptions.pop() if len(descriptions) == 1 else "",
        facts=_facts(sweeps),
        warning=warning,
        downloads=partial(_downloads, title=title, warning=warning),
        most_ranked=MOST_RANKED,
        sections=sections(sweeps),
        config=charts.CONFIG,
        style=(PACKAGE / "assets/page.css").read_text("utf-8"),
        scripts=[_vega_script(), (PACKAGE / "assets/page.js").read_text("utf-8")],
    )
