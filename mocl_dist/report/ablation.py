"""What each axis of an ablation does, on average over the others."""

import math
from collections.abc import Iterator, Sequence

from mocl_dist.report import charts
from mocl_dist.report.model import Cell, Chart, Row, Table, listed, points
from mocl_dist.report.naming import METHOD, is_ablation, line_cells, quoted, setting_name
from mocl_dist.report.wording import BARS_NOTE, CLAIM_ADVERBS, GAP_WORDS, all_pairs, gap_note
from mocl_dist.results.comparisons import Entry, Ranking
from mocl_dist.results.estimates import DECIMALS, Estimate, MeanScore, Verdict, mean_of
from mocl_dist.results.statistics import NamedSweep


def _common(ranking: Ranking, sweeps: Sequence[NamedSweep]) -> list[Entry]:
    """Return the entries whose method and router every variant has, in the sweep file's order."""
    lines = set.intersection(*({(line.method, line.router) for line in sweep.lines} for sweep in sweeps))
    entries = [each for each in ranking.entries if (each.line.method, each.line.router) in lines]
    return sorted(entries, key=lambda each: (sweeps.index(each.sweep), each.sweep.lines.index(each.line)))


def _grid_axes(combinations: list[dict[str, str]]) -> dict[str, list[str]]:
    """Return the values of each axis that varies, or nothing if any combination of values is absent."""
    axes = {axis: list(dict.fromkeys(each[axis] for each in combinations)) for axis in combinations[0]}
    if len(combinations) != math.prod(map(len, axes.values())):
        return {}
    return {axis: values for axis, values in axes.items() if len(values) > 1}


class Effects:
    """The effect of each axis on the score, as a sentence, a table and charts.

    They are all empty unless the ranking holds every combination of the axes, run with the same seeds.
    """

    def __init__(self, ranking: Ranking, sweeps: Sequence[NamedSweep]) -> None:
        entries = _common(ranking, sweeps)
        self.scores = [(line_cells(each.sweep, each.line, sweeps), each.score) for each in entries]
        has_all = is_ablation(sweeps) and {each.sweep for each in entries} == set(sweeps)
        same_seeds = len({frozenset(sweep.spec.seeds) for sweep in sweeps}) == 1
        self.axes = _grid_axes([cells for cells, _ in self.scores]) if has_all and same_seeds else {}
        self.pairs = sum(math.comb(len(values), 2) for values in self.axes.values())
        # The leads along a single axis would only repeat the ranking.
        self.leads = {axis: self._leads(axis) for axis in self.axes} if len(self.axes) > 1 else {}

    def _mean(self, where: dict[str, str]) -> MeanScore:
        """Average the entries that have these values on these axes."""
        return mean_of([score for cells, score in self.scores if where.items() <= cells.items()])

    def _leads(self, axis: str) -> tuple[str, dict[str, Estimate]]:
        """Return the axis's best value, and its lead over each other value, the closest first."""
        means = {value: self._mean({axis: value}) for value in self.axes[axis]}
        best, *others = sorted(means, key=lambda value: -round(means[value].estimate.mean, DECIMALS))
        return best, {value: means[best].less(means[value]) for value in others}

    def sentence(self) -> str:
        if not self.leads:
            return ""
        winners: dict[Verdict, list[str]] = {verdict: [] for verdict in CLAIM_ADVERBS}
        for axis, (best, leads) in self.leads.items():
            verdicts = {lead.verdict(self.pairs) for lead in leads.values()}
            if verdicts <= winners.keys():
                weakest = Verdict.LIKELY if Verdict.LIKELY in verdicts else Verdict.CLEAR
                winners[weakest].append(quoted(setting_name(axis, best)))
        claims = [
            f"{listed(names)} {'is' if len(names) == 1 else 'are'} {CLAIM_ADVERBS[verdict]} best"
            for verdict, names in winners.items()
            if names
        ]
        return f"Averaged over the other axes, {', and '.join(claims) or 'no value is surely best'}."

    def tables(self) -> Iterator[Table]:
        if not self.leads:
            return
        rows: list[list[Cell]] = []
        gaps = []
        for axis, (best, leads) in self.leads.items():
            for value, lead in leads.items():
                rows.append(
                    [axis, f"{best} over {value}", points(lead), GAP_WORDS[lead.verdict(self.pairs)].ahead]
                )
                gaps.append(lead)
        wide = all_pairs(gaps, self.pairs)
        for place, row in enumerate(rows):
            row += [cells[place] for cells in wide.values()]
        notes = [
            "The lead of each axis's best value, in points, averaged over the other axes.",
            *gap_note(wide),
        ]
        columns = ["Axis", "Values", "Lead", "Verdict", *wide]
        yield Table("Effect of each axis", columns, rows, 2, notes, name="effects")

    def charts(self) -> Iterator[Chart]:
        return (self._chart(axis) for axis in self.axes if axis != METHOD)

    def _chart(self, axis: str) -> Chart:
        """Plot the score along one axis, with a series for each method."""
        methods, values = self.axes.get(METHOD, [""]), self.axes[axis]
        rows: list[Row] = []
        for place, method in enumerate(methods):
            shift = charts.side_by_side(place, len(methods), spacing=min(8, 40 / len(methods)))
            for value in values:
                where = {axis: value, METHOD: method} if method else {axis: value}
                score = points(self._mean(where).estimate)
                row = {"series": method, "x": value, "y": score.value, "shift": shift}
                rows.append(row | {"tip": f"{method} {score}".strip()} | charts.interval(score))
        notes = []
        if others := [each for each in self.axes if each not in (axis, METHOD)]:
            notes.append(f"Averaged over {listed(others)}.")
        if charts.has_intervals(rows):
            notes.append(BARS_NOTE)
        x, y = charts.nominal(axis, values), charts.linear("test score")
        figure = charts.scatter(rows, charts.styles_for(methods), x, y, joined=True)
        return Chart(f"Test score by {axis}", figure, " ".join(notes), f"score-by-{axis}")
