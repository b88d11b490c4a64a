"""The reference pages, which docs/reference.py writes from the code."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
from typer import Option
from typer.main import get_command

import mocl_dist
from mocl_dist import plugin
from mocl_dist.cli import app
from mocl_dist.registry import BUILT_IN, Registry
from mocl_dist.spec import BackboneSpec, SweepSpec, load_sweep

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "sweep-file.md").read_text(encoding="utf-8")
_spec = importlib.util.spec_from_file_location("reference", DOCS / "reference.py")
reference = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(reference)


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_each_page_follows_the_code(page):
    assert page.read_text("utf-8") == reference.current_text(page), "run python docs/reference.py"


def test_the_reference_has_a_row_for_every_field_and_no_other():
    tables = [set(re.findall(r"^\| `(\w+)` \|", part, re.MULTILINE)) for part in PAGE.split("\n## ")]
    models = set(reference.sections(SweepSpec))
    for model in models:
        assert any(model.model_fields.keys() <= table for table in tables), model.__name__
    registry = Registry()
    owners = [registry.find(role, name).Params for role in ("module", "method") for name in BUILT_IN[role]]
    assert set().union(*tables) == {name for model in (*models, *owners) for name in model.model_fields}
    assert all(f"[`{name}`]" in PAGE for name in ("extends", "variants", "for_module"))


def test_the_api_page_has_every_public_name_and_its_hooks():
    page = (DOCS / "api.md").read_text("utf-8")
    assert re.findall(r"^### (\w+)$", page, re.MULTILINE) == [*mocl_dist.__all__, *plugin.__all__]
    hooks = set(re.findall(r"^#### (\S+)$", page, re.MULTILINE))
    assert {"Learner.load", "Method.loss", "Metric.upper_bound", "ModuleKind.mix", "Router.pick"} <= hooks


def test_the_commands_page_spells_each_option_as_the_program_does():
    entries = (DOCS / "commands.md").read_text("utf-8").split("\n## ")[1:]
    listed = {each.split()[0]: set(re.findall(r"^- `(--[\w-]+)", each, re.MULTILINE)) for each in entries}
    assert listed == {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("--")}
        for name, command in get_command(app).commands.items()
    }


def test_a_field_or_an_option_without_a_description_is_refused():
    class Wider(BackboneSpec):
        width: int = 1

    def command(width: Annotated[int, Option()] = 1):
        """Does nothing."""

    with pytest.raises(reference.UndescribedError, match=r"Wider\.width"):
        reference.field_table(Wider)
    with pytest.raises(reference.UndescribedError, match="--width"):
        reference.command_entry("widen", command)


class NoDocstring(plugin.Method):
    pass


@dataclass
class PlainData:
    rows: int


class NewHook(plugin.Method):
    """Has a hook without a docstring."""

    def after_epoch(self, task):
        pass


class NewArgument(plugin.Method):
    """Has a hook that describes one of its two arguments."""

    def after_epoch(self, task, weights):
        """Runs after a step.

        Args:
            task: The task.
        """


class NewAttribute(plugin.Method):
    """Does not describe its attribute."""

    freezes: bool = False


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (NoDocstring, "NoDocstring"),
        (PlainData, "PlainData"),
        (NewHook, "NewHook.after_epoch"),
        (NewArgument, "weights of NewArgument.after_epoch"),
        (NewAttribute, "NewAttribute.freezes"),
    ],
)
def test_a_public_name_without_a_description_is_refused(cls, name, monkeypatch):
    monkeypatch.setattr(cls, "__module__", "mocl_dist.example")
    with pytest.raises(reference.UndescribedError, match=f"^{name} has no description"):
        list(reference.class_entry(cls))


def test_the_example_loads(tmp_path):
    (tmp_path / "example.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert load_sweep(tmp_path / "example.yaml").params.of("mood", "mocl").lr == 0.02
