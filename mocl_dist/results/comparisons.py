"""Methods and variants ranked by their final scores, and the `comparisons` table of their differences."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import pyarrow as pa

from mocl_dist.results.estimates import DECIMALS, Estimate, MeanScore
from mocl_dist.results.pooling import SeedPool
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.settling import Remedy, remedy
from mocl_dist.results.statistics import Line, NamedSweep

MOST_LINES_IN_ALL_PAIRS = 64


@dataclass(frozen=True, eq=False)
class Entry:
    """One competitor in a ranking: a line of a sweep, with its final score or its forgetting."""

    sweep: NamedSweep
    line: Line
    score: MeanScore


@dataclass(frozen=True)
class Ranking:
    """Lines whose scores are comparable, best first. Lines with missing runs are left out."""

    task_known: bool
    measure: Hashable  # the tasks and their metrics
    tuned: bool  # a sweep without a search enters a tuned ranking too, with its given parameters
    entries: list[Entry]

    @property
    def question(self) -> Hashable:
        """A key that a tuned ranking shares with the ranking of the same lines before tuning."""
        return self.task_known, self.measure

    @cached_property
    def pairs(self) -> int:
        """The number of distinct comparisons. All the lines that forget exactly nothing count as one."""
        nothing = [entry.score.estimate.is_nothing for entry in self.entries]
        return max(1, math.comb(nothing.count(False) + any(nothing), 2))

    @cached_property
    def _pool(self) -> SeedPool:
        return SeedPool({entry.score: entry.sweep.training(entry.line) for entry in self.entries})

    def gap(self, one: Entry, other: Entry) -> Estimate:
        """Subtract `other` from `one`, with an error over seeds that draws on the whole ranking."""
        return self._pool.gap(one.score, other.score)

    def remedy(self, gap: Estimate) -> Remedy | None:
        return remedy(gap, self.pairs, self.test_rows)

    @cached_property
    def test_rows(self) -> int:
        return min(entry.sweep.test_rows for entry in self.entries)

    @cached_property
    def by_forgetting(self) -> "Ranking":
        """The same lines by their forgetting, the least first. It is empty where that is not defined."""
        entries = [
            replace(entry, score=lost)
            for entry in self.entries
            if entry.line.method in entry.sweep.manifest.trained_methods  # what learns nothing is no rival
            and entry.sweep.is_scored_throughout(entry.line)
            and (lost := entry.sweep.forgotten(entry.line))
        ]
        # Among equals, a line that cannot forget comes first, since a gap to it has the least error.
        entries.sort(key=lambda entry: (_mean(entry), entry.score.estimate.row_error))
        return replace(self, entries=entries)


def _mean(entry: Entry) -> float:
    return round(entry.score.estimate.mean, DECIMALS)


def rankings(sweeps: Sequence[NamedSweep]) -> list[Ranking]:
    """Rank all the lines, and put the most informative ranking first.

    Rankings of several methods or variants come first, then those with the task known, then tuned ones.
    """
    groups: dict[tuple[bool, bool, Hashable], list[Entry]] = {}
    for sweep in sweeps:
        for line in sweep.lines:
            if score := sweep.final(line):
                # A line without a search takes part in both the tuned ranking and the untuned one.
                is_searched = "tuned" in sweep.configs_of(line.method)
                is_tuned = [line.config == "tuned"] if is_searched else [True, False]
                for tuned in is_tuned:
                    group = (line.task_known, tuned, sweep.measure(line.router))
                    groups.setdefault(group, []).append(Entry(sweep, line, score))

    def is_run_as(entry: Entry, config: str) -> bool:
        return entry.line.config == config and config in entry.sweep.configs

    def precedence(ranking: Ranking) -> tuple[bool, bool, bool]:
        rivals = {(entry.sweep, entry.line.method) for entry in ranking.entries}
        return len(rivals) > 1, ranking.task_known, ranking.tuned

    found = [
        Ranking(known, measure, tuned, sorted(entries, key=_mean, reverse=True))
        for (known, tuned, measure), entries in groups.items()
        if any(is_run_as(entry, "tuned" if tuned else "given") for entry in entries)
    ]
    return sorted(found, key=precedence, reverse=True)


def _listed_pairs(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Yield every pair, the better first.

    Pairs grow with the square of the variants. So a long ranking has only those within each variant, and
    those of its best line.
    """
    if len(entries) <= MOST_LINES_IN_ALL_PAIRS:
        yield from combinations(entries, 2)
        return
    best, *others = entries
    yield from ((best, other) for other in others)
    by_sweep: dict[NamedSweep, list[Entry]] = {}
    for entry in others:
        by_sweep.setdefault(entry.sweep, []).append(entry)
    for own in by_sweep.values():
        yield from combinations(own, 2)


def comparisons_table(sweeps: Sequence[NamedSweep]) -> pa.Table:
    """Compare the pairs in each ranking, the better line first. With one sweep, `variant` is null."""

    def side(entry: Entry, prefix: str) -> dict[str, Any]:
        columns = {"variant": entry.sweep.name if len(sweeps) > 1 else None, **entry.line._asdict()}
        return {prefix + name: value for name, value in columns.items()}

    def forgetting(ranking: Ranking, one: Entry | None, other: Entry | None) -> dict[str, Any]:
        if not (one and other):
            return {}
        gap = ranking.gap(one, other)
        low, high = gap.bounds(gap.total_margin(ranking.pairs))
        return {
            "forgetting_difference": gap.mean,
            "forgetting_low": low,
            "forgetting_high": high,
            "forgetting_verdict": gap.verdict(ranking.pairs).value,
        }

    def rows(ranking: Ranking) -> Iterator[dict[str, Any]]:
        lost = {(entry.sweep, entry.line): entry for entry in ranking.by_forgetting.entries}
        for one, other in _listed_pairs(ranking.entries):
            if ranking.tuned and "tuned" not in (one.line.config, other.line.config):
                continue  # the untuned ranking already has this pair
            gap = ranking.gap(one, other)
            seeds_needed, rows_needed = ranking.remedy(gap) or (None, None)
            low, high = gap.bounds(gap.total_margin(ranking.pairs))
            pair_low, pair_high = gap.bounds(gap.total_margin())
            yield {
                **side(one, ""),
                **side(other, "other_"),
                "metric": one.sweep.metric(one.line.router),
                "difference": gap.mean,
                "low": low,
                "high": high,
                "pair_low": pair_low,
                "pair_high": pair_high,
                "seed_error": gap.seed_error,
                "row_error": gap.row_error,
                "pairs": ranking.pairs,
                "verdict": gap.verdict(ranking.pairs).value,
                "degrees": gap.degrees,
                "seeds_needed": seeds_needed,
                "rows_needed": rows_needed,
                **forgetting(
                    ranking.by_forgetting,
                    lost.get((one.sweep, one.line)),
                    lost.get((other.sweep, other.line)),
                ),
            }

    every = [row for ranking in rankings(sweeps) for row in rows(ranking)]
    return pa.Table.from_pylist(every, SCHEMAS["comparisons"])
