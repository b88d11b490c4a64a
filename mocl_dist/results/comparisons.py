"""Methods and variants ranked by their final scores, and the `comparisons` table of their differences."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pyarrow as pa

from mocl_dist.results.estimates import DECIMALS, MeanScore
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.statistics import Line, NamedSweep


@dataclass(frozen=True, eq=False)
class Entry:
    """One competitor in a ranking: a line of a sweep, with its final score."""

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

    @property
    def pairs(self) -> int:
        return math.comb(len(self.entries), 2)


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

    def best_first(entry: Entry) -> float:
        return -round(entry.score.estimate.mean, DECIMALS)

    def precedence(ranking: Ranking) -> tuple[bool, bool, bool]:
        rivals = {(entry.sweep, entry.line.method) for entry in ranking.entries}
        return len(rivals) > 1, ranking.task_known, ranking.tuned

    found = [
        Ranking(known, measure, tuned, sorted(entries, key=best_first))
        for (known, tuned, measure), entries in groups.items()
        if not tuned or any(entry.line.config == "tuned" for entry in entries)
    ]
    return sorted(found, key=precedence, reverse=True)


def comparisons_table(sweeps: Sequence[NamedSweep]) -> pa.Table:
    """Compare every pair in each ranking, the better line first. With one sweep, `variant` is null."""

    def side(entry: Entry, prefix: str) -> dict[str, Any]:
        columns = {"variant": entry.sweep.name if len(sweeps) > 1 else None, **entry.line._asdict()}
        return {prefix + name: value for name, value in columns.items()}

    def rows(ranking: Ranking) -> Iterator[dict[str, Any]]:
        for one, other in combinations(ranking.entries, 2):
            if ranking.tuned and "tuned" not in (one.line.config, other.line.config):
                continue  # the untuned ranking already has this pair
            gap = one.score.less(other.score)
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
            }

    every = [row for ranking in rankings(sweeps) for row in rows(ranking)]
    return pa.Table.from_pylist(every, SCHEMAS["comparisons"])
