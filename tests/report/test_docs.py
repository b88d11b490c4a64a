import re
from pathlib import Path

import pytest

from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.results.summary import headline
from tests.report.sweeps import full_sweep, manifest_of, save, tables_of

PAGE = (Path(__file__).parents[2] / "docs" / "tables.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^#+ ([^\n]+)\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S))


def listed(heading):
    """The names in the first column of a section's table, and of the groups that it refers to."""
    text = SECTIONS[heading]
    names = {
        name for cell in re.findall(r"^\| (.*?) \|", text, re.M) for name in re.findall(r"`(\w+)`", cell)
    }
    groups = re.findall(r"With the (\w+) columns", text)
    return names.union(*(listed(f"{group.capitalize()} columns") for group in groups))


@pytest.mark.parametrize("table", SCHEMAS)
def test_every_column_is_documented(table):
    assert "Every table has `variant`" in SECTIONS["Columns"]
    assert listed(f"`{table}`") | {"variant"} == set(SCHEMAS[table].names)


def test_every_field_of_the_headline_is_documented():
    assert listed("Entries of `scores`") == {"variant", *headline(NamedSweep(tables_of(), manifest_of()))[0]}


def test_the_snippets_run(tmp_path, monkeypatch):
    sweep = full_sweep("ab", methods=["sequential"], orders=[["a", "b"]], seeds=[0])
    save(sweep, tmp_path / "results" / "demo")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S)), names)
    assert list(names["winners"].task) == ["a", "b"]
    first = sweep.tables["scores"]["value"][0].as_py()
    assert len(names["just_learnt"]) == 4
    assert ("sequential", "given", 1, 0, "a", first) in names["just_learnt"]
