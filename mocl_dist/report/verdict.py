"""The reader's first question: who won, by how much, and whether that is more than noise."""

from collections.abc import Hashable, Iterator, Sequence

from mocl_dist.report import charts
from mocl_dist.report.ablation import Effects
from mocl_dist.report.model import MOST_RANKED, Cell, Chart, Row, Table, listed, percent, points
from mocl_dist.report.naming import is_ablation, is_compound, line_cells, line_name, quoted, setting_name
from mocl_dist.report.overview import is_crowded, method_styles
from mocl_dist.report.wording import (
    CLAIM_ADVERBS,
    GAP_WORDS,
    MOST_LISTED,
    all_pairs,
    average,
    forgetting,
    gap_note,
    legend,
    measure,
    settle_note,
    settling,
    to_settle,
)
from mocl_dist.results.comparisons import Entry, Ranking, rankings
from mocl_dist.results.estimates import Estimate, Verdict
from mocl_dist.results.statistics import NamedSweep


class Standings:
    """Presents a ranking as sentences, a table and a chart.

    For a tuned ranking, `untuned` ranks the same methods with their given parameters.
    """

    def __init__(
        self, ranking: Ranking, sweeps: Sequence[NamedSweep], untuned: Ranking | None = None
    ) -> None:
        self.ranking, self.sweeps, self.pairs, self.untuned = ranking, sweeps, ranking.pairs, untuned
        self.best, *others = ranking.entries
        self.gaps = [(entry, ranking.gap(self.best, entry)) for entry in others]
        self.effects = Effects(ranking, sweeps)
        self.setting = "task known" if ranking.task_known else "task unknown"
        if any(sweep.spec.search for sweep in sweeps):
            self.setting += ", tuned" if ranking.tuned else ", as given"

    def _name(self, entry: Entry) -> str:
        return line_name(entry.sweep, entry.line, self.sweeps)

    def _called(self, entry: Entry, beside: Entry | None = None) -> str:
        """Name an entry in a sentence. Beside another variant of its method, say only what differs."""
        if beside and beside.line.method == entry.line.method and is_ablation(self.sweeps):
            own, other = (line_cells(each.sweep, each.line, self.sweeps) for each in (entry, beside))
            changes = [
                quoted(setting_name(column, value))
                for column, value in own.items()
                if other.get(column) != value
            ]
            if len(changes) < len(own):
                return f"the same with {listed(changes)}"
        return quoted(self._name(entry))

    def lead(self) -> str:
        """Write the report's first sentence: who is best, and by how much."""
        subject = self._called(self.best)
        if not self.gaps:
            return f"{subject} scores {points(self.best.score.estimate)} ({self.setting})."
        return self._lead(subject, self.ranking, self.ranking.entries, f" ({self.setting})")

    def _lead(self, subject: str, ranking: Ranking, entries: Sequence[Entry], setting: str = "") -> str:
        """Compare the first of `entries`, which the sentence calls `subject`, with the second."""
        best, second = entries[:2]
        gap, other = ranking.gap(best, second), self._called(second, best)
        if not gap.mean:
            more = [each for each in entries[2:] if not best.score.less(each.score).mean]
            tied = f"{subject}, {other} and {len(more)} more" if more else f"{subject} and {other}"
            return f"{tied} tie at {points(best.score.estimate).figure}{setting}."
        verdict = GAP_WORDS[gap.verdict(ranking.pairs)].in_sentence
        return f"{subject} leads {other} by {points(gap)} points{setting}: {verdict}."

    def _further_lead(self, ranking: Ranking, entries: Sequence[Entry]) -> str:
        """Give the lead among other entries. If the same one wins, "it" replaces a name of several parts."""
        first, best = entries[0], self.best
        is_same = first.sweep is best.sweep and first.line._replace(config=best.line.config) == best.line
        subject = "it" if is_same and is_compound(self._name(first)) else self._called(first)
        return self._lead(subject, ranking, entries)

    def _ahead(self) -> str:
        """Say which entries after the runner-up the best one beats."""
        beaten: dict[Verdict, list[str]] = {verdict: [] for verdict in CLAIM_ADVERBS}
        for entry, gap in self.gaps[1:]:
            if (verdict := gap.verdict(self.pairs)) in beaten:
                beaten[verdict].append(self._called(entry))
        is_short = sum(len(name) for names in beaten.values() for name in names) <= MOST_LISTED
        claims = [
            f"{CLAIM_ADVERBS[verdict]} ahead of {listed(names) if is_short else len(names)}"
            for verdict, names in beaten.items()
            if names
        ]
        subject = "The leader" if is_short else f"Of the other {len(self.gaps) - 1}, the leader"
        return f"{subject} is {', and '.join(claims)}." if claims else ""

    def details(self) -> Iterator[str]:
        """Yield the sentences after the lead: how sure it is, and who wins under other conditions."""
        if not self.gaps:
            return
        gap = self.gaps[0][1]
        verdict, among_all = gap.verdict(self.pairs), points(gap, comparisons=self.pairs).interval.strip()
        if verdict is Verdict.LIKELY:
            yield f"Allowing for all {self.pairs:,} pairs, that is {among_all}."
        elif verdict is Verdict.CLEAR and self.pairs > 1:
            yield f"That holds when allowing for all {self.pairs:,} pairs ({among_all})."
        elif gap.seed_error is None and gap.row_error:
            yield f"The test rows alone give that lead ± {100 * gap.row_margin():.1f}."
        yield from filter(None, [settling(gap, self.ranking), self._ahead(), self.effects.sentence()])
        entries = self.ranking.entries
        without = [
            each for each in entries if not each.sweep.manifest.methods[each.line.method].keeps_old_data
        ]
        if len(without) > 1 and without[:2] != entries[:2]:
            yield f"Without old data, {self._further_lead(self.ranking, without)}"
        if self.untuned and len(self.untuned.entries) > 1:
            yield f"Without tuning, {self._further_lead(self.untuned, self.untuned.entries)}"

    def _block_name(self, stem: str) -> str:
        return stem if self.ranking.task_known else f"{stem}-unknown"

    def table(self) -> Table:
        entries, sweeps = self.ranking.entries, self.sweeps
        gaps = [None, *(gap for _, gap in self.gaps)]
        optional: dict[str, list[Cell]] = {}
        if self.ranking.task_known and any(entry.sweep.transfer_orders for entry in entries):
            optional["Forgetting"] = [forgetting(entry.sweep, entry.line) for entry in entries]
        wide, remedies = all_pairs(gaps, self.pairs), to_settle(gaps, self.ranking)
        optional |= wide | remedies
        rows: list[list[Cell]] = [
            [
                *line_cells(entry.sweep, entry.line, sweeps).values(),
                average(entry.sweep, entry.line),
                points(gap) if gap else "",
                GAP_WORDS[gap.verdict(self.pairs)].behind if gap else "best",
                *(cells[place] for cells in optional.values()),
            ]
            for place, (entry, gap) in enumerate(zip(entries, gaps, strict=True))
        ]
        keys = list(line_cells(self.best.sweep, self.best.line, sweeps))
        lines = [(entry.sweep, entry.line) for entry in entries]
        settle_notes = settle_note(remedies, self.ranking)
        return Table(
            f"Ranking: {self.setting}",
            [*keys, "Score", "Behind", "Verdict", *optional],
            rows,
            keys=len(keys),
            notes=[measure(lines), *gap_note(wide), *settle_notes, *legend(sweeps, rows)],
            name=self._block_name("ranking"),
            ranked=True,
            optional_columns=len(optional),
            notes_on=dict(zip(remedies, settle_notes, strict=True)),
        )

    def _bar(self, entry: Entry, gap: Estimate) -> Row:
        """Return the chart's row for an entry, with one interval for this pair and one for all pairs."""
        name, mean = self._name(entry), -100 * gap.mean
        alone = 100 * (gap.total_margin() or gap.row_margin())
        row = {"series": name, "x": mean, "y": name, "low": mean - alone, "high": mean + alone}
        row["tip"] = f"{points(gap)} behind"
        if among_all := percent(gap.total_margin(self.pairs)):
            row |= {"outer_low": mean - among_all, "outer_high": mean + among_all}
        return row

    def _chart_note(self) -> str:
        if all(gap.seed_error is None for _, gap in self.gaps):
            note = "Bars are 95% intervals over the test rows alone."
        elif self.pairs == 1:
            note = "The gap is clear if its bar does not reach 0."
        else:
            note = (
                f"A gap is clear if its thin bar, which allows for all {self.pairs:,} pairs, does not "
                "reach 0. It is likely if only the thin bar reaches 0, and within the noise if both bars do."
            )
        if len(self.ranking.entries) > MOST_RANKED:
            note += f" Showing the best {MOST_RANKED} of {len(self.ranking.entries)}."
        return note

    def chart(self) -> Chart:
        best = self._name(self.best)
        rows: list[Row] = [{"series": best, "x": 0, "y": best, "tip": "the best"}]
        rows += [self._bar(entry, gap) for entry, gap in self.gaps[: MOST_RANKED - 1]]
        x = charts.linear("gap to the best, in points")
        styles = method_styles(self.sweeps)
        if is_crowded(self.sweeps):  # each variant has its own charts then, so colours would match none
            styles = dict.fromkeys(styles, charts.Style(charts.BLUE))
        figure = charts.intervals(rows, styles, x, gaps=True)
        return Chart("Gap to the best", figure, self._chart_note(), self._block_name("gap"))


def leading(sweeps: Sequence[NamedSweep]) -> list[Standings]:
    """Return the standings to report, the most informative first.

    If lines are ranked both tuned and as given, the untuned ranking becomes one sentence of the tuned one.
    """
    groups: dict[Hashable, list[Ranking]] = {}
    for ranking in rankings(sweeps):
        groups.setdefault(ranking.question, []).append(ranking)
    return [
        Standings(first, sweeps, rest[0] if rest and first.tuned else None)
        for first, *rest in groups.values()
    ]
