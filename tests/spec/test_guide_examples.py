"""The sweep files and overrides that the guides show are valid, and mean what their pages say."""

import re
import shlex

import pytest

from mocl_dist.spec import load_sweep, load_variants
from mocl_dist.spec.variants import variant_name
from tests.support.commands import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def test_the_ablation_has_six_variants_and_the_one_that_is_exported(tmp_path):
    file = tmp_path / "ablation.yaml"
    file.write_text(blocks("variants.md", "yaml")[0])
    names = [variant_name(variant.axes) for variant in load_variants(file)]
    assert len(names) == 6 and shlex.split(blocks("variants.md", "sh")[0].splitlines()[-1])[-1] in names
    overrides = re.findall(r"^\| `'?(variants.*?=.*?)'?` \|", (ROOT / "docs/variants.md").read_text(), re.M)
    assert [len(load_variants(file, [each])) for each in overrides] == [12, 3, 1]


@pytest.mark.parametrize("example", blocks("search.md", "yaml"), ids=["default", "own ranges"])
def test_the_searches_load(example, tmp_path):
    (tmp_path / "search.yaml").write_text(f"tasks: {{yahoo: {{hub: yahoo}}}}\n{example}")
    assert load_sweep(tmp_path / "search.yaml").search.trials == 16


@pytest.mark.parametrize(
    ("page", "field", "value"),
    [
        ("methods.md", "methods", ["mocl", "olora", "replay"]),
        ("tracking.md", "tracking", ["tensorboard"]),
        ("sweep-file.md", "seeds", [0, 1]),
    ],
)
def test_the_overrides_of_a_pages_first_command_apply(page, field, value):
    _, _, preset, *arguments = shlex.split(blocks(page, "sh")[0].splitlines()[0])
    assert getattr(load_sweep(preset, [each for each in arguments if "=" in each]), field) == value
