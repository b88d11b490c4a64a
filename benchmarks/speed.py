"""Times the product beside two baselines and a bare matrix product: `python -m benchmarks.speed`.

It downloads nothing. Without DeepSpeed, its rows are left out.
"""

import argparse
import gc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks.baselines import Baseline
from benchmarks.product import new_backbone, run_epochs
from benchmarks.tables import header, row
from benchmarks.workload import (
    BATCH_SIZE,
    MAX_LENGTH,
    SHAPES,
    Seconds,
    Split,
    describe,
    fastest_dtype,
    random_t5,
    timed,
)
from mocl_dist.backbones.base import Backbone
from mocl_dist.backbones.execution.usage import GIB, gpu_memory
from mocl_dist.backbones.loading import open_device

ENGINES = ("torch", "deepspeed") if find_spec("deepspeed") else ("torch",)
# The rungs of the memory ladder at which something other than a size changes.
RUNGS: tuple[str, ...] = ("resident", "no_graphs", "split_2048", "recompute", "single_rows")
if "deepspeed" in ENGINES:
    RUNGS += ("offload",)
# `graphs` comes first, because the driver seems to keep the memory of dropped graphs for later ones.
PARTS = ("graphs", "epoch", "memory", "growth")


@dataclass(frozen=True)
class Plan:
    shape: str
    train_rows: int
    score_rows: int
    repeats: int  # the best counts; the first pays for warming up
    stock_batches: tuple[int, ...]  # stock scores with the fastest of these
    memory_length: int


PLANS = {
    "cuda": Plan("large", 224, 7000, 4, (128, 256), MAX_LENGTH),
    "cpu": Plan("small", 8, 160, 2, (16, 128), 64),
    "smoke": Plan("tiny", 8, 20, 1, (16,), 16),
}


class Benchmark:
    def __init__(self, device: str, plan: Plan) -> None:
        self.device, self.plan = open_device(device), plan
        self.dtype = fastest_dtype(device)
        self.source = random_t5(plan.shape)
        self.split = partial(Split.random, width=SHAPES[plan.shape]["d_model"])
        self.train, self.score = self.split(plan.train_rows), self.split(plan.score_rows)
        self.held_before = 0

    def describe(self) -> None:
        print(describe(self.device))
        print(f"T5-{self.plan.shape}'s shape in {self.dtype}; best of {self.plan.repeats}")

    def epoch(self) -> None:
        results = {"recipe": self._recipe(), "stock": self._stock()}
        firsts = {}
        for engine in ENGINES:
            epochs = run_epochs(self._backbone(engine), self.train, self.score, self.plan.repeats)
            results[engine], firsts[engine] = _best(epochs), epochs[0].epoch
        trained, scored = len(self.train), len(self.score)
        header(
            f"{trained} rows trained, {scored} scored",
            "Training rows/s",
            "Scoring rows/s",
            "Epoch s",
            "Against recipe",
            "Against stock",
        )
        for name, seconds in results.items():
            ratios = (f"{results[other].epoch / seconds.epoch:.2f}x" for other in ("recipe", "stock"))
            row(name, trained / seconds.training, scored / seconds.scoring, seconds.epoch, *ratios)

        config = self.source.config
        weights = config.num_layers * config.d_model * (4 * config.num_heads * config.d_kv + 2 * config.d_ff)
        ours = 2 * weights * int(self.score.tokens.lengths.sum()) / results["torch"].scoring
        bare = self._bare_product()
        print(f"\nScoring: {ours / 1e9:,.0f} GFLOP/s of the encoder's products on real tokens")
        print(f"Bare product: {bare / 1e9:,.0f} GFLOP/s; scoring reaches {ours / bare:.0%} of it")
        print(f"First epoch, with any capturing of graphs: {firsts['torch']:.2f} s")
        if "deepspeed" in results:
            print(f"deepspeed takes {results['deepspeed'].epoch / results['torch'].epoch:.2f}x torch's time")

    def memory(self) -> None:
        batch = self.split(BATCH_SIZE, length=self.plan.memory_length)
        header(
            f"{BATCH_SIZE} rows of {self.plan.memory_length}", "Training step s", "Scoring s", "Peak GPU GiB"
        )
        for setting in RUNGS:
            backbone = self._backbone(ENGINES[-1], setting)
            best = _best(run_epochs(backbone, batch, batch, min(self.plan.repeats, 2)))
            row(backbone.memory_setting, best.training, best.scoring, self._peak(backbone))
            del backbone

    def graphs(self) -> None:
        """Compares the memory charged for CUDA graphs with what the driver took. The card must be idle."""
        if self.device.type != "cuda":
            return
        backbone, lengths = self._backbone("torch"), range(128, 63, -8)
        batches = [self.split(BATCH_SIZE, length=length) for length in lengths]
        run_epochs(backbone, batches[0], batches[0], 1)  # this also loads the kernels, which takes memory
        charged, taken = gpu_memory.in_graphs, _outside_the_allocator()
        seconds = [run_epochs(backbone, batch, batches[0], 1)[0].training for batch in batches[1:]]
        charged, taken = gpu_memory.in_graphs - charged, _outside_the_allocator() - taken
        header("CUDA graphs", "Capture s", "MiB charged", "MiB taken by the driver")
        totals = (sum(seconds), charged / 2**20, taken / 2**20)
        row(f"The mean of {len(seconds)}", *(total / len(seconds) for total in totals))

    def growth(self) -> None:
        header("Growth", "Training s", "Scoring s", "Peak GPU GiB")
        on_gpu = self.device.type == "cuda"
        rows = len(self.score) if on_gpu else len(self.score) // 10
        for modules, times in [(1, 1), (15, 1), (1, 10)]:
            backbone = self._backbone("torch")
            train = self.split(len(self.train) * (times if on_gpu else 1))
            epochs = run_epochs(backbone, train, self.split(rows * times), self.plan.repeats, modules)
            name = f"{modules} mixed, {len(train)} rows trained, {rows * times} scored"
            row(name, _best(epochs).training, _best(epochs).scoring, self._peak(backbone))
            del backbone

    def _recipe(self) -> Seconds:
        """Every batch has the same shape and cost, so a few stand for the epoch."""
        recipe = Baseline(self.source, self.device, torch.float32, recipe=True)
        on_gpu = self.device.type == "cuda"
        sample = self.split(BATCH_SIZE * (8 if on_gpu else 1))
        works = partial(recipe.train, sample), partial(recipe.score, sample, BATCH_SIZE)
        training, scoring = (self._fastest(work) / len(sample) for work in works)
        return Seconds(training * len(self.train), scoring * len(self.score))

    def _stock(self) -> Seconds:
        stock = Baseline(self.source, self.device, self.dtype, recipe=False)
        scoring = (self._fastest(partial(stock.score, self.score, size)) for size in self.plan.stock_batches)
        return Seconds(self._fastest(partial(stock.train, self.train)), min(scoring))

    def _bare_product(self) -> float:
        """FLOP a second, in the feed-forward layer's first product."""
        tokens, config = 32768 if self.device.type == "cuda" else 2048, self.source.config
        ends = (
            torch.randn(rows, config.d_model, device=self.device, dtype=self.dtype)
            for rows in (tokens, config.d_ff)
        )
        inputs, weight = ends
        output = inputs @ weight.T
        seconds = self._fastest(lambda: [torch.mm(inputs, weight.T, out=output) for _ in range(20)])
        return 20 * 2 * tokens * config.d_model * config.d_ff / seconds

    def _fastest(self, work: Callable[[], object]) -> float:
        return min(timed(work, self.device) for _ in range(self.plan.repeats))

    def _backbone(self, engine: str, setting: str = "resident") -> Backbone:
        gc.collect()
        if self.device.type == "cuda":
            gpu_memory.take_peak()  # forgets the peak of the last backbone's tensors and graphs
            self.held_before = torch.cuda.memory_reserved()  # DeepSpeed keeps hold of earlier networks
        return new_backbone(self.source, self.device, self.dtype, engine, setting)

    def _peak(self, backbone: Backbone) -> float | str:
        return (backbone.take_peak_memory() - self.held_before) / GIB if self.device.type == "cuda" else "-"


def _outside_the_allocator() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def _best(epochs: Iterable[Seconds]) -> Seconds:
    training, scoring = zip(*((each.training, each.scoring) for each in epochs), strict=True)
    return Seconds(min(training), min(scoring))


def main(command: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--smoke", action="store_true", help="a tiny model and a few rows, to see that it runs"
    )
    arguments = parser.parse_args(command)
    benchmark = Benchmark(arguments.device, PLANS["smoke" if arguments.smoke else arguments.device])
    benchmark.describe()
    for part in sorted(arguments.parts, key=PARTS.index):
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
