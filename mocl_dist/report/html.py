"""`report.html`: one file that needs no network."""

from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from mocl_dist.report.document import sections, warning
from mocl_dist.report.model import counted
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.statistics import Scores, Tables


def render_html(tables: Tables, manifest: Manifest) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    spec, scores, assets = manifest.spec, Scores(tables, manifest), files(__package__) / "assets"
    sizes = {"task": spec.tasks, "order": spec.orders, "seed": spec.seeds, "method": spec.methods}
    facts = [spec.backbone.model, *(counted(len(each), noun) for noun, each in sizes.items())]
    return environment.get_template("page.html").render(
        spec=spec,
        facts=facts + ([f"{spec.search.strategy} search"] if spec.search else []),
        warning=warning(scores, manifest),
        sections=sections(tables, scores, manifest),
        style=(assets / "page.css").read_text("utf-8"),
        scripts=[get_plotlyjs(), (assets / "page.js").read_text("utf-8")],
    )
