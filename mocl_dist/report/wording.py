"""The wording and footnote marks of scores and their differences, which all sections share."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from mocl_dist.report.model import HINDSIGHT, NOT_COMPARABLE, TRIVIAL, Cell, Number, listed, percent, points
from mocl_dist.results.comparisons import Ranking
from mocl_dist.results.estimates import Estimate, Verdict
from mocl_dist.results.settling import MOST_GROWTH, MOST_SEEDS, Remedy
from mocl_dist.results.statistics import Line, NamedSweep

METRIC_NAMES = {
    "weighted_f1": "weighted F1",
    "macro_f1": "macro F1",
    "rouge_l": "ROUGE-L",
    "exact_match": "exact match",
    "edit_similarity": "edit similarity",
    "sari": "SARI",
    "mixed": "each task's own metric",
}
MOST_LISTED = 60  # a sentence counts its rivals instead of naming them if the names are longer than this
BARS_NOTE = "Bars are 95% intervals over seeds and test rows."
LIMITS = f"{MOST_SEEDS} seeds and {MOST_GROWTH} times the test rows"
TOO_CLOSE = "too close"  # a gap for which no sweep within those limits can be advised
Lines = Sequence[tuple[NamedSweep, Line]]


class GapWords(NamedTuple):
    """How a verdict reads in each place that shows it."""

    in_sentence: str
    behind: str  # in a ranking, beside a line that trails the best
    ahead: str  # in the table of an ablation's effects, beside a lead
    forgets: str  # beside a line that forgets more than the one that forgets least


GAP_WORDS = {
    Verdict.CLEAR: GapWords("more than noise", "clearly behind", "clear", "clearly more"),
    Verdict.LIKELY: GapWords("likely more than noise", "likely behind", "likely", "likely more"),
    Verdict.WITHIN_NOISE: GapWords("within the noise", *["within noise"] * 3),
    Verdict.ONE_SEED: GapWords("one seed cannot tell that from noise", *["needs more seeds"] * 3),
    Verdict.IDENTICAL: GapWords("a tie", *["identical"] * 3),
}
# The verdicts that are strong enough to claim a lead, the stronger first.
CLAIM_ADVERBS = {Verdict.CLEAR: "clearly", Verdict.LIKELY: "likely"}


def shown_config(sweep: NamedSweep) -> str:
    """Choose the runs to show: "tuned" once any tuned line has finished, and the first config until then."""
    has_tuned = any(line.config == "tuned" and sweep.final(line) for line in sweep.lines)
    return "tuned" if has_tuned else sweep.configs[0]


def all_pairs(gaps: Sequence[Estimate | None], pairs: int) -> dict[str, list[Cell]]:
    """Return {heading: cells} for a column of the margins that allow for all `pairs` comparisons.

    The result is empty if there is only one pair, or if no gap has a margin.
    """
    margins = [percent(gap.total_margin(pairs)) if gap else None for gap in gaps]
    cells: list[Cell] = ["" if margin is None else Number(margin) for margin in margins]
    return {f"± for {pairs:,} pairs": cells} if pairs > 1 and any(cells) else {}


def gap_note(column: dict[str, list[Cell]]) -> list[str]:
    """Explain the column that `all_pairs` made, if it made one."""
    note = (
        "Differences are paired. A likely one exceeds its own ±, and a clear one that for all pairs at once."
    )
    return [note] if column else []


def _is_open(gap: Estimate, ranking: Ranking) -> bool:
    return gap.verdict(ranking.pairs) not in (Verdict.CLEAR, Verdict.IDENTICAL)


def _amounts(remedy: Remedy, rows: str) -> list[str]:
    return [f"{size:,} {noun}" for size, noun in zip(remedy, ("seeds", rows), strict=True) if size]


def settling(gap: Estimate, ranking: Ranking) -> str:
    """Write the sentence that says what would settle a gap. It is empty if the gap is settled."""
    if not _is_open(gap, ranking):
        return ""
    if not (remedy := ranking.remedy(gap)):
        return f"Even {LIMITS} might not settle it."
    amounts = listed(_amounts(remedy, f"test rows (it has {ranking.test_rows:,})"))
    if gap.seed_error is None:
        return f"To settle it, the sweep needs at least {amounts}."
    return f"To settle it, the sweep needs about {amounts}."


def to_settle(gaps: Sequence[Estimate | None], ranking: Ranking) -> dict[str, list[Cell]]:
    """Return {heading: cells} for a column of what would settle each gap, or nothing if all are settled."""

    def cell(gap: Estimate | None) -> str:
        if not gap or not _is_open(gap, ranking):
            return ""
        remedy = ranking.remedy(gap)
        return ", ".join(_amounts(remedy, "rows")) if remedy else TOO_CLOSE

    cells: list[Cell] = [cell(gap) for gap in gaps]
    return {"To settle": cells} if any(cells) else {}


def settle_note(column: dict[str, list[Cell]], ranking: Ranking) -> list[str]:
    """Explain the column that `to_settle` made, if it made one."""
    note = (
        "To settle: roughly the seeds or test rows that would make a gap of that size clear. "
        f"The tasks have {ranking.test_rows:,} test rows in all."
    )
    if any(TOO_CLOSE in cells for cells in column.values()):
        note += f" If a gap is {TOO_CLOSE}, even {LIMITS} might not do."
    return [note] if column else []


def marked(
    sweep: NamedSweep, estimate: Estimate | None, config: str, orders: Iterable[int], signed: bool = False
) -> Number:
    """Show an estimate in points, marked if its runs were tuned with hindsight."""
    return points(estimate, HINDSIGHT if sweep.is_hindsight(config, orders) else "", signed)


def is_trivial(
    sweep: NamedSweep,
    score: Estimate | None,
    orders: Iterable[int],
    task: str | None = None,
    task_known: bool = True,
) -> bool:
    """Whether always answering the commonest class would do as well.

    With the task unknown, one answer must serve all the tasks, and it earns its score on only one of them.
    """
    floors = []
    for tasks in [[task]] if task else [sweep.orders[order] for order in orders]:
        scores = [sweep.manifest.all_tasks[each].commonest_score for each in tasks]
        known = [each for each in scores if each is not None]
        if known != scores:
            return False
        floors.append(fmean(known) if task_known else max(known) / len(known))
    return score is not None and score.mean <= fmean(floors) + 1e-9


def average(
    sweep: NamedSweep,
    line: Line,
    order: int | None = None,
    metric: str | None = None,
    task: str | None = None,
) -> Number:
    """Show a line's final score with its marks. By default it is the mean over all orders and tasks."""
    orders = [order] if order else list(sweep.orders)
    score = sweep.average(line, orders, metric, task)
    marks = HINDSIGHT if sweep.is_hindsight(line.config, orders) else ""
    if metric != "routing" and is_trivial(sweep, score, orders, task, line.task_known):
        marks += TRIVIAL
    return points(score, marks)


def forgetting(sweep: NamedSweep, line: Line, task: str | None = None) -> Cell:
    """Show a line's forgetting. It is blank for a router that is scored only after the last task."""
    orders = [order for order in sweep.transfer_orders if task in (None, *sweep.orders[order][:-1])]
    if not sweep.is_scored_throughout(line) or not orders:
        return ""
    return marked(sweep, sweep.forgetting(line, task), line.config, orders)


def measure(lines: Lines) -> str:
    """Write the note that says what these lines' scores and intervals measure."""
    metrics = [sweep.metric("known") for sweep, _ in lines]
    what = listed(list(dict.fromkeys(METRIC_NAMES.get(metric, metric) for metric in metrics)))
    if any(sweep.metric(line.router) == "strict" for sweep, line in lines):
        what += " (strict under a router: task and label both right)"
    seeds = sorted({len(sweep.spec.seeds) for sweep, _ in lines})
    if seeds == [1]:
        spread = "One seed gives no interval."
    else:
        spread = f"± is the 95% interval over {' or '.join(map(str, seeds))} seeds and the test rows."
    return f"Mean test score after the last task, in points of {what}. {spread}"


def legend(sweeps: Iterable[NamedSweep], rows: Iterable[Iterable[Cell]]) -> list[str]:
    """Write a note for each footnote mark in these rows, and one if any figure is missing."""
    numbers = [cell for row in rows for cell in row if isinstance(cell, Number)]
    marks = {mark for number in numbers for mark in number.marks}
    notes = []
    if HINDSIGHT in marks and any(sweep.is_hindsight("tuned", [1]) for sweep in sweeps):
        notes.append(f"{HINDSIGHT} Hindsight: the joint search saw every task at once.")
    elif HINDSIGHT in marks:
        notes.append(
            f"{HINDSIGHT} Hindsight: tuned on order 1, so other orders gain from tasks still to come."
        )
    if NOT_COMPARABLE in marks:
        notes.append(f"{NOT_COMPARABLE} Not comparable: this sweep departs from the published settings.")
    if TRIVIAL in marks:
        notes.append(f"{TRIVIAL} No better than always answering the commonest class.")
    if any(number.value is None for number in numbers):
        notes.append("A figure is missing until every run that it rests on has finished.")
    return notes
