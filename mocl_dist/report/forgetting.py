"""Who forgets least, whether that is more than noise, and which tasks are forgotten."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from mocl_dist.report.model import MOST_RANKED, Cell, ReportBlock, Table, listed, points
from mocl_dist.report.naming import line_cells, line_name, quoted
from mocl_dist.report.wording import (
    GAP_WORDS,
    MOST_LISTED,
    all_pairs,
    forgetting,
    gap_note,
    legend,
    settle_note,
    settling,
    shown_config,
    to_settle,
)
from mocl_dist.results.comparisons import Entry, Ranking
from mocl_dist.results.statistics import NamedSweep

DEFINITION = "Forgetting is a task's best test score before the last task, less its final one, in points."
POOLED = "The ± of a method's forgetting rests on its own seeds, and that of a gap on all the methods' seeds."


def _tied_for_least(ranking: Ranking) -> list[Entry]:
    least = ranking.entries[0].score
    return list(takewhile(lambda entry: entry.score.less(least).is_nothing, ranking.entries))


def _sentences(ranking: Ranking, sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    """Compare the lines that forget least with the next one."""

    def name(entry: Entry) -> str:
        return quoted(line_name(entry.sweep, entry.line, sweeps))

    least = ranking.entries[0]
    tied = _tied_for_least(ranking)
    verb = "forgets" if len(tied) == 1 else "forget"
    amount = (
        "nothing" if least.score.estimate.is_nothing else f"least, at {points(least.score.estimate)} points"
    )
    setting = "" if ranking.task_known else " (task unknown)"
    subject = listed([name(entry) for entry in tied], 4)
    if len(tied) > 1 and len(subject) > MOST_LISTED:
        subject = f"{len(tied)} of the {len(ranking.entries)}"
    yield f"{subject} {verb} {amount}{setting}."
    if rest := ranking.entries[len(tied) :]:
        gap = ranking.gap(rest[0], least)
        verdict = GAP_WORDS[gap.verdict(ranking.pairs)].in_sentence
        lead = f"Next is {name(rest[0])}, with a gap of {points(gap)} points: {verdict}."
        yield f"{lead} {settling(gap, ranking)}".strip()


def _table(ranking: Ranking, sweeps: Sequence[NamedSweep]) -> Table:
    # In a ranking that is folded, the lines that tie would hide all those that differ.
    omitted = len(_tied_for_least(ranking)) - 1 if len(ranking.entries) > MOST_RANKED else 0
    least, others = ranking.entries[0], ranking.entries[1 + omitted :]
    gaps = [None, *(ranking.gap(entry, least) for entry in others)]
    gaps = [None if gap and gap.is_nothing else gap for gap in gaps]
    wide, remedies = all_pairs(gaps, ranking.pairs), to_settle(gaps, ranking)
    optional = wide | remedies
    rows: list[list[Cell]] = [
        [
            *line_cells(entry.sweep, entry.line, sweeps).values(),
            forgetting(entry.sweep, entry.line),
            points(gap) if gap else "",
            GAP_WORDS[gap.verdict(ranking.pairs)].forgets if gap else "least",
            *(cells[place] for cells in optional.values()),
        ]
        for place, (entry, gap) in enumerate(zip([least, *others], gaps, strict=True))
    ]
    keys = list(line_cells(least.sweep, least.line, sweeps))
    notes = [DEFINITION, *gap_note(wide), *settle_note(remedies, ranking), *legend(sweeps, rows)]
    if any(gap and gap.degrees_per_seed > 1 for gap in gaps):
        notes.insert(1, POOLED)
    if omitted:
        notes.append(f"The first row stands for {omitted + 1} that forget equally little.")
    return Table(
        "Ranking by forgetting" if ranking.task_known else "Ranking by forgetting, task unknown",
        [*keys, "Forgetting", "Gap", "Verdict", *optional],
        rows,
        keys=len(keys),
        notes=notes,
        name="ranking-forgetting" if ranking.task_known else "ranking-forgetting-unknown",
        ranked=True,
    )


def forgetting_sentences(scores: Ranking, sweeps: Sequence[NamedSweep]) -> list[str]:
    """Give the verdict on the forgetting of a ranking's lines. There is none unless one of them forgets."""
    entries = scores.by_forgetting.entries
    if len(entries) < 2 or all(entry.score.estimate.is_nothing for entry in entries):
        return []
    return list(_sentences(scores.by_forgetting, sweeps))


def forgetting_verdict(scores: Ranking, sweeps: Sequence[NamedSweep]) -> list[ReportBlock]:
    sentences = forgetting_sentences(scores, sweeps)
    return [*sentences, _table(scores.by_forgetting, sweeps)] if sentences else []


def forgetting_by_task(sweep: NamedSweep) -> Table:
    config = shown_config(sweep)
    tasks = list(dict.fromkeys(task for order in sweep.orders.values() for task in order[:-1]))
    rows: list[list[Cell]] = [
        [line_name(sweep, line), *(forgetting(sweep, line, task) for task in tasks)]
        for line in sweep.lines_under(config)
        if sweep.is_scored_throughout(line)
    ]
    scope = f"These are the {config} runs, over the seeds and the orders in which the task is not last."
    return Table(
        "Forgetting by task", ["Method", *tasks], rows, 1, [DEFINITION, scope, *legend([sweep], rows)]
    )
