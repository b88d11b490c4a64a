import re
import runpy
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from mocl_dist.registry import BUILT_IN, Range, Registry
from mocl_dist.spec import SweepSpec, load_sweep

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "sweep-file.md").read_text(encoding="utf-8")


def sections(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        for field in annotation.model_fields.values():
            yield from sections(field.annotation)
    for argument in get_args(annotation):
        yield from sections(argument)


def test_the_reference_has_a_row_for_every_field_and_no_other():
    tables = [
        {
            name
            for cell in re.findall(r"^\| (`.*?) \|", part, re.MULTILINE)
            for name in re.findall(r"`(\w+)`", cell)
        }
        for part in PAGE.split("\n## ")
    ]
    models = {*sections(SweepSpec), Range}
    for model in models:
        assert any(model.model_fields.keys() <= table for table in tables), model.__name__
    registry = Registry()
    owners = [registry.find(role, name).Params for role in ("module", "method") for name in BUILT_IN[role]]
    declared = {name for model in (*models, *owners) for name in model.model_fields}
    assert set().union(*tables) == declared | {"extends", "variants", "for_module"}


def test_the_table_of_parameters_follows_their_declarations():
    current = runpy.run_path(str(DOCS / "reference.py"))["current_page"]()
    assert current == PAGE and "| `ewc_strength` | `ewc` |" in PAGE, "run python docs/reference.py"


def test_the_example_loads(tmp_path):
    (tmp_path / "example.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert load_sweep(tmp_path / "example.yaml").params.of("mood", "mocl").lr == 0.02
