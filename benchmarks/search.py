"""`stream`, `joint` and random search, by the score reached for the epochs spent.

python -m benchmarks.search DATA_DIR
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from mocl_dist.driver.output.paths import store_in
from mocl_dist.driver.steps.preparing import prepare, worker_context
from mocl_dist.pool.connection import connected
from mocl_dist.pool.context import SharedFile
from mocl_dist.pool.handle import CoordinatorHandle, coordinating
from mocl_dist.pool.hardware import Cluster
from mocl_dist.results.building import TrialResult
from mocl_dist.results.estimates import over_seeds
from mocl_dist.runs.facts import ScoreFacts
from mocl_dist.runs.jobs import RouterSpec
from mocl_dist.runs.plan import Plan
from mocl_dist.runs.run import Run
from mocl_dist.search.agenda import Agenda, Errand
from mocl_dist.search.campaign import Campaign
from mocl_dist.search.journal import Journal
from mocl_dist.search.tuning import run_campaigns
from mocl_dist.spec import Params, load_sweep
from mocl_dist.store import Folder

SETTINGS = [
    "backbone={model: google/bert_uncased_L-2_H-128_A-2, max_length: 64}",
    "engine=torch",
    "data={train_per_class: 16, validation_per_class: 20, test_rows: 1000, field_names: false}",
    "orders=[[agnews, amazon, yahoo, dbpedia]]",
    "params={lr: 2e-3, prefix_length: 16, epochs: 6, patience: 6, tasks: null}",
    "search.space={lr: {low: 1e-4, high: 3e-1, log: true}, prefix_length: [4, 16]}",
]
# A `stream` search depends on its whole budget, so each budget is a search. A study over all tasks
# can be read at any trial.
SEARCHES: list[tuple[str, dict[str, object], tuple[int, ...]]] = [
    ("stream", {"strategy": "stream"}, (4,)),
    ("stream", {"strategy": "stream"}, (8,)),
    ("joint", {"strategy": "joint"}, (4, 8, 16, 32)),
    ("random", {"strategy": "joint", "sampler": "random", "prune": False}, (4, 8, 16, 32)),
]


def test_score(handle: CoordinatorHandle, plan: Plan, params: dict[str, Params]) -> float:
    """Of the winning stages themselves, on rows that no search saw."""
    assert plan.spec.search
    order, seed = plan.spec.orders[0], plan.spec.search.seeds[0]
    tests = tuple(map(plan.scored, order))
    run = Run(
        "tuned", 1, seed, plan.chain("mocl", order, seed, params), tests, {"known": RouterSpec("known")}
    )
    handle.start_runs([run])
    handle.finish_runs()
    result = handle.results()[0][-1]
    return fmean(ScoreFacts.of(record).scores["accuracy"] for record in result.known.values())


def reached(handle: CoordinatorHandle, campaign: Campaign, trials: int) -> tuple[float, float, float]:
    """Epochs spent, validation score and test score after so many trials of each study."""
    studies = [study.results()[:trials] for study in campaign.studies]

    def value(trial: TrialResult) -> float:
        return (trial.value or 0) if trial.state == "complete" else -1

    winners = [max(study, key=value) for study in studies]
    params = {task: Params(**fields) for winner in winners for task, fields in winner.params.items()}
    epochs = sum(len(stage.epochs) for study in studies for trial in study for stage in trial.stages)
    return epochs, 100 * fmean(map(value, winners)), 100 * test_score(handle, campaign.plan, params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", help="laid out as for --data-dir")
    parser.add_argument("--sampler-seeds", type=int, default=5)
    arguments = parser.parse_args()
    prepared = prepare(load_sweep("mtl5_t5", SETTINGS, arguments.data_dir), search=True)
    with connected(), tempfile.TemporaryDirectory() as scratch:
        prepared, resources = prepared.with_resources(Cluster.of_ray(), None)
        out, base = Folder.at(scratch), prepared.spec.search
        assert base

        def campaign(fields: dict[str, object]) -> Campaign:
            own = Path(tempfile.mkdtemp(dir=scratch))
            journal = Journal(Folder.at(own))
            return Campaign(journal, prepared.plan, base.model_copy(update=fields), "mocl", workers=1)

        groups = [
            [
                campaign(fields | {"trials": max(trials), "sampler_seed": seed})
                for seed in range(arguments.sampler_seeds)
            ]
            for _, fields, trials in SEARCHES
        ]
        out.write("shared", b"shared")
        context = worker_context([prepared], resources, store_in(out), SharedFile(out, "shared", "shared"))
        with coordinating(context, resources, prepared.spec.workers) as handle:
            print(
                f"as given: test {100 * test_score(handle, prepared.plan, prepared.plan.given('mocl')):.1f}"
            )
            print("| Search | Trials | Epochs spent | Validation | Test |")
            for (name, _, budgets), campaigns in zip(SEARCHES, groups, strict=True):
                errands = [Errand(each, on_end=lambda campaign: None) for each in campaigns]
                run_campaigns(Agenda(len(errands), errands), handle, Path(tempfile.mkdtemp(dir=scratch)))
                for trials in budgets:
                    columns = zip(*(reached(handle, each, trials) for each in campaigns), strict=True)
                    cells = [
                        f"{each.mean:.1f} ± {each.margin or 0:.1f}"
                        for each in map(over_seeds, columns)
                        if each
                    ]
                    print("|", " | ".join([name, str(trials), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
