"""The work that a GPU would be given, counted without one: `python -m benchmarks.counts`."""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.tables import header, row
from benchmarks.traffic import Traffic
from benchmarks.workload import BATCH_SIZE, LABELS, MODULES, PREFIX_LENGTH, random_t5
from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.networks.batching import IGNORED, Batch, answers_of
from mocl_dist.backbones.networks.t5 import T5
from mocl_dist.data.prepare import PreparedTask
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.modules.prefix import Prefix
from mocl_dist.spec import load_sweep

ROWS, LENGTH, EPOCHS = 240, 86, 40


def scoring_traffic(shape: str = "large") -> Traffic:
    meta = torch.device("meta")
    with meta:
        network = T5(random_t5(shape).to(torch.bfloat16)).eval()
        modules = [
            Prefix().create(network.geometry, PREFIX_LENGTH, torch.Generator()) for _ in range(MODULES)
        ]
        composition = Prefix().mix(modules, torch.empty(ROWS, MODULES), PREFIX_LENGTH)
        ids, mask = (torch.empty(ROWS, LENGTH, dtype=kind) for kind in (torch.long, torch.bool))
    choose = network.chooser(Readout(LABELS, {}), meta, likelihood=False)
    traffic = Traffic(network.parameters(), ROWS * LENGTH)
    traffic.count(lambda: choose(ids, mask, composition))
    return traffic


def training_batches(task: PreparedTask, few_shapes: bool) -> list[Batch]:
    batches, draws = [], np.random.default_rng(0)
    for rows in task.train.values():
        for _ in range(EPOCHS):
            order = draws.permutation(len(rows))
            for chosen in np.split(order, range(BATCH_SIZE, len(rows), BATCH_SIZE)):
                answers = answers_of(rows.labels[chosen].tolist(), task.info.label_tokens, few_shapes)
                batches.append(Batch.of(rows.tokens.take(chosen), answers, 0, True, few_shapes))
    return batches


def token_ratio(batches: list[Batch]) -> float:
    """Through the encoder's and the decoder's linear layers, against the inputs' and labels' own."""
    used = sum(len(batch.packing.places) + batch.targets.numel() for batch in batches if batch.packing)
    return used / sum(int(batch.mask.sum() + (batch.targets != IGNORED).sum()) for batch in batches)


def shapes(batches: list[Batch]) -> set[tuple[torch.Size, ...]]:
    return {
        (each.ids.shape, each.targets.shape, each.packing.places.shape) for each in batches if each.packing
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="of mtl5_t5's fields")
    parser.add_argument("--data-dir", type=Path, help="as for a sweep; without it, rows come from the hub")
    options = parser.parse_args(arguments)

    traffic = scoring_traffic()
    header(f"Scoring {ROWS} rows of {LENGTH}, T5-large in bf16", "GB outside the products with weights")
    for name, moved in traffic.bytes.most_common(8):
        row(name, moved / 1e9)
    row("All", traffic.bytes.total() / 1e9)

    spec = load_sweep("mtl5_t5", ["engine=torch", *options.overrides], options.data_dir)
    tasks = prepare(spec, search=False).tasks
    header("Tokens in training, against real ones", "If padded", "On a CPU", "With graphs", "Graphs")
    needed: set[tuple[object, ...]] = set()
    for name, task in tasks.items():
        plain, graphed = (training_batches(task, few_shapes) for few_shapes in (False, True))
        padded = sum(each.mask.numel() for each in plain) / sum(int(each.mask.sum()) for each in plain)
        row(name, padded, f"{token_ratio(plain):.3f}", f"{token_ratio(graphed):.3f}", len(shapes(graphed)))
        # A module alone, or with those before it in an order: mixed (mocl) or joined (progprompt).
        places = {order.index(name) for order in spec.orders or () if name in order} - {0}
        needed |= set(product(shapes(graphed), ["alone", *product(places, ("mixed", "joined"))]))
    print(f"\nAll final runs at one prefix length need {len(needed)} graphs")


if __name__ == "__main__":
    main()
