"""A finished sweep against its backbone with no module: `python -m benchmarks.untrained OUT/NAME`.

Both get the same prompts and test rows. The sweep's side is its first method and order, with the task known.
"""

import argparse
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks import tables
from mocl_dist import load_results
from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.loading import load_backbone
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.learning.inputs import Inputs
from mocl_dist.learning.predicting import Predictor, decoder
from mocl_dist.learning.scoring import Scorer
from mocl_dist.modules.composition import Composition
from mocl_dist.results.files import read_manifest
from mocl_dist.spec import SweepSpec
from mocl_dist.store import Folder

Scores = dict[str, dict[int, float]]  # {task: {test row: score}}


def untrained_scores(spec: SweepSpec, device: str = "cpu") -> Scores:
    prepared = prepare(spec, search=False)
    predictor = Predictor(load_backbone(prepared.model, device), decoder(prepared.model))
    backbone, scores = predictor.backbone, {}
    for name, task in prepared.tasks.items():
        info, tokens = task.info, task.test.tokens
        if not info.classes:
            outputs, _ = backbone.generate(tokens, Composition(), info.max_new_tokens)
            answers = np.array([predictor.decode(output) for output in outputs], object)
        else:
            inputs, readout = Inputs(tokens, partial(backbone.embed, tokens)), Readout(info.label_tokens, {})
            _, answers, _ = predictor.classify(inputs, Composition(), readout, info.classes, spec.scoring)
        found = Scorer(predictor.registry, info, task.test).row_scores(answers)
        if found is None:
            raise SystemExit(f"{name}: {info.metric} gives no score for a row, so rows cannot be paired")
        scores[name] = dict(zip(task.test_source_rows.tolist(), found, strict=True))
    return scores


def trained_scores(spec: SweepSpec, predictions: pa.Table) -> dict[int, Scores]:
    """For each seed."""
    run = {"method": spec.methods[0], "config": "given", "order": 1, "router": "known"}
    scores: dict[int, Scores] = {seed: {task: {} for task in spec.orders[0]} for seed in spec.seeds}
    for row in predictions.to_pylist():
        if row | run == row:
            scores[row["seed"]][row["task"]][row["row"]] = row["score"]
    return scores


def print_table(untrained: Scores, trained: dict[int, Scores]) -> None:
    """The interval is the normal one, from each row's mean gain. It leaves out the seed's effect."""
    tables.header(
        "Task", "Test rows", "Untrained", "Trained", "Gain, ± 95%", *(f"Seed {seed}" for seed in trained)
    )
    lines, sizes = [], []
    for task, rows in next(iter(trained.values())).items():
        before = 100 * np.array([untrained[task][row] for row in rows])
        gains = 100 * np.array([[run[task][row] for row in rows] for run in trained.values()]) - before
        sizes.append(len(rows))
        lines.append((before.mean(), gains.mean(0).var(ddof=1) / len(rows), *gains.mean(1)))
        _print_line(task, len(rows), *lines[-1])
    score, variance, *of_seeds = np.mean(lines, 0)
    _print_line("Mean", sum(sizes), score, variance / len(lines), *of_seeds)


def _print_line(name: str, rows: int, before: float, variance: float, *of_seeds: float) -> None:
    gain = float(np.mean(of_seeds))
    interval = f"{gain:.1f} ± {1.96 * variance**0.5:.1f}"
    tables.row(name, rows, f"{before:.1f}", f"{before + gain:.1f}", interval, *(f"{x:.1f}" for x in of_seeds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    spec = read_manifest(Folder.at(options.folder)).spec
    trained = trained_scores(spec, load_results(options.folder)["predictions"])
    print_table(untrained_scores(spec, options.device), trained)


if __name__ == "__main__":
    main()
