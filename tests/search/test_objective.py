"""`search.objective`, with real training."""

from statistics import fmean

import pytest

from mocl_dist import run_sweep
from mocl_dist.driver.maintenance.garbage import unused_entries
from mocl_dist.store import Folder
from tests.support.commands import rows
from tests.support.inline import Inline
from tests.support.tasks import write_sweep

SEARCH = {"objective": "all_tasks", "trials": 2, "seeds": [7], "space": {"lr": [0.01, 0.3]}}


@pytest.mark.parametrize("strategy", ["stream", "joint"])
def test_a_method_that_forgets_is_judged_by_every_task_so_far(t5_folder, tmp_path, strategy):
    params = {"prefix_length": 2, "epochs": 2}
    search = SEARCH | {"strategy": strategy}
    file = write_sweep(tmp_path, t5_folder, methods=["sequential"], search=search, params=params)
    run_sweep(file, out=tmp_path, workers=0)
    winners = rows(tmp_path / "tiny", "trials", winner=True)

    inline = Inline(tmp_path / "tiny" / "best.yaml", tmp_path, "seeds=[7]")
    lineage, predictor = inline.task_weights("sequential"), inline.runner.predictor
    scores = []
    for spec in inline.run_of("sequential").chain.specs:
        validation = inline.runner._examples(spec.config.task, spec.validation)
        answers = predictor.with_lineage(lineage, validation.task, validation.inputs).labels
        scores.append(fmean(answers == validation.rows.label_names()))
    assert len(set(scores)) > 1
    assert winners[-1]["value"] == pytest.approx(fmean(scores))
    assert not unused_entries(Folder.at(tmp_path))
