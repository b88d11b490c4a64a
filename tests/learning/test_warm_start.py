"""A new MoCL module may start from the earlier one that suits its task best."""

import pytest
import torch

from mocl_dist import run_sweep
from mocl_dist.learning.trainer import Trainer
from tests.support.commands import rows
from tests.support.inline import Inline
from tests.support.tasks import write_sweep


@pytest.fixture
def file(bert_folder, tmp_path):
    return write_sweep(tmp_path, bert_folder, params={"prefix_length": 4, "rank": 4, "epochs": 1})


@pytest.mark.parametrize(("twin", "place"), [("animals", 0), ("colours", 1)])
@pytest.mark.parametrize(("module", "size", "axis"), [("prefix", "prefix_length", 2), ("lora", "rank", 1)])
def test_it_copies_the_module_of_the_task_with_like_rows(file, tmp_path, twin, place, module, size, axis):
    third = [
        f"tasks.moods.{split}={tmp_path / twin}{end}.csv" for split, end in (("train", ""), ("test", "_test"))
    ]
    overrides = [*third, f"params.module={module}", f"params.tasks.moods.{size}=6"]
    cold, warm = (
        Trainer(Inline(file, tmp_path, *overrides, f"params.warm_start={on}").task("mocl", 2))
        for on in ("false", "true")
    )
    for name, tensor in warm.weights.module.items():
        copied, fresh = tensor.split([4, 2], axis)
        assert torch.equal(copied, warm.task.history[place].module[name])
        assert torch.equal(fresh, cold.weights.module[name].split([4, 2], axis)[1])


def test_the_default_search_tries_it_from_the_second_task_on(file, tmp_path):
    search = ["search.sampler=grid", "search.space.lr=null", "search.space.prefix_length=null"]
    run_sweep(file, [*search, "orders=[animals, moods]"], out=tmp_path, workers=0)
    trials = [(row["task"], row["warm_start"]) for row in rows(tmp_path / "tiny", "trials")]
    assert trials == [("moods", False), ("moods", True)]
