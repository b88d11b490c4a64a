"""The predictions that forgetting rests on."""

import numpy as np
from pytest import approx
from scipy import stats

from mocl_dist.results.statistics import Line
from mocl_dist.results.variants import read_variant
from mocl_dist.store import Folder
from tests.driver.conftest import ORDERS
from tests.support.commands import rows

RUN, SEQUENTIAL = {"method": "sequential", "config": "given"}, Line("sequential", "given", "known")


def right(folder, table, **wanted):
    return np.array([row["label"] == row["prediction"] for row in rows(folder, table, **RUN, **wanted)], int)


def test_forgetting_is_paired_by_the_rows_of_each_tasks_best_score(finished):
    folder, lost = finished.folder, {}
    assert {row["method"] for row in rows(folder, "earlier_predictions")} == {"sequential"}
    for order, tasks in enumerate(ORDERS, 1):
        for learnt, task in enumerate(tasks[:-1], 1):
            place = {"order": order, "task": task, "router": "known"}
            scores = {row["after"]: row["value"] for row in rows(folder, "scores", **RUN, **place)}
            _, best = max((value, after) for after, value in scores.items() if after < len(tasks))
            kept = {row["after"] for row in rows(folder, "earlier_predictions", **RUN, **place)}
            assert kept == {learnt, best}
            then = {after: right(folder, "earlier_predictions", **place, after=after) for after in kept}
            assert all(then[after].mean() == approx(scores[after]) for after in kept)
            lost.setdefault(task, []).append(then[best] - right(folder, "predictions", **place))
    by_row = [sum(each) / 4 for each in lost.values()]  # two orders, each with two earlier tasks
    seen = np.linalg.norm([stats.sem(each) for each in by_row])
    unseen = np.linalg.norm([len(each) / 4 / len(each[0]) for each in lost.values()])
    forgetting = read_variant(Folder.at(folder)).forgetting(SEQUENTIAL)
    assert forgetting.mean == approx(sum(each.mean() for each in by_row))
    assert seen - 1e-9 <= forgetting.row_error <= np.hypot(seen, unseen) + 1e-9


def test_results_without_those_predictions_keep_their_forgetting_with_a_wider_interval(finished, out):
    (out / "tiny" / "tables" / "earlier_predictions.parquet").unlink()
    paired, bare = (
        read_variant(Folder.at(folder)).forgetting(SEQUENTIAL) for folder in (finished.folder, out / "tiny")
    )
    assert bare.mean == paired.mean and bare.row_error > paired.row_error
