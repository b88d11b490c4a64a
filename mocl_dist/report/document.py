"""Assembles the report's sections, for one sweep or several. Every file format renders these."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from mocl_dist.report import overview, record
from mocl_dist.report.cautions import cautions
from mocl_dist.report.evaluations import evaluations
from mocl_dist.report.forgetting import forgetting_verdict
from mocl_dist.report.methods import method_tables
from mocl_dist.report.model import Caution, Chart, ReportBlock, ReportSection, Table, View, slug
from mocl_dist.report.naming import named, settings
from mocl_dist.report.paper import main_tables
from mocl_dist.report.runs import run_views
from mocl_dist.report.storage import storage
from mocl_dist.report.tasks import task_views
from mocl_dist.report.tuning import tuning
from mocl_dist.report.verdict import Standings, leading
from mocl_dist.results.statistics import NamedSweep

Block = TypeVar("Block", bound=Table | Chart)


def title_of(sweeps: Sequence[NamedSweep]) -> str:
    return " vs ".join(dict.fromkeys(sweep.spec.name for sweep in sweeps))


def _verdict(sweeps: Sequence[NamedSweep], standings: Sequence[Standings]) -> Iterator[ReportBlock]:
    """Present each ranking. The first one also gets the cautions and the charts."""
    if not standings:
        yield "No method has finished all its runs yet."
    for each in standings:
        yield from filter(None, [each.lead(), " ".join(each.details())])
        if each.gaps:
            yield each.table()
        if each is standings[0]:
            yield from map(Caution, cautions(sweeps))
            yield from each.effects.tables()
            if each.gaps:
                yield each.chart()
            yield from overview.best_as_tasks_arrive(sweeps, each.best.sweep)
        yield from forgetting_verdict(each.ranking, sweeps)


def _scores(sweeps: Sequence[NamedSweep], standings: Sequence[Standings]) -> Iterator[ReportBlock]:
    yield from main_tables(sweeps)
    if standings:
        yield from standings[0].effects.charts()
    if not overview.is_crowded(sweeps):
        yield from overview.averages(sweeps)


def _methods(sweep: NamedSweep, sweeps: Sequence[NamedSweep]) -> list[ReportBlock]:
    blocks = method_tables(sweep)
    if overview.is_crowded(sweeps):
        blocks += [*overview.as_tasks_arrive([sweep]), *overview.averages([sweep])]
    return blocks


def sections(sweeps: Sequence[NamedSweep]) -> list[ReportSection]:
    several = len(sweeps) > 1
    short_names = {sweep: named(settings(sweep, sweeps)) for sweep in sweeps}

    def one_view(title: str, blocks: Iterable[ReportBlock]) -> ReportSection:
        return ReportSection(title, [View("", list(blocks))])

    def view_per_sweep(title: str, blocks_of: Callable[[NamedSweep], list[ReportBlock]]) -> ReportSection:
        views = [
            View(sweep.name if several else "", blocks_of(sweep), short_names[sweep]) for sweep in sweeps
        ]
        return ReportSection(title, views, "Variant" if several else "")

    def many_views(
        title: str, chooser: str, views_of: Callable[[NamedSweep], Iterable[View]]
    ) -> ReportSection:
        views = []
        for sweep in sweeps:
            prefix = f"{short_names[sweep]}: " if several else ""
            for view in views_of(sweep):
                views.append(View(prefix + view.label, view.blocks, prefix + (view.name or view.label)))
        return ReportSection(title, views, chooser)

    standings, repeats = leading(sweeps), record.provenance_views(sweeps)
    return _named(
        [
            one_view("Verdict", _verdict(sweeps, standings)),
            one_view("Scores", _scores(sweeps, standings)),
            one_view("Evaluations", evaluations(sweeps)),
            view_per_sweep("Methods", lambda sweep: _methods(sweep, sweeps)),
            view_per_sweep("Tuning", tuning),
            many_views("Tasks", "Task", task_views),
            many_views("Runs", "Mean over the seeds of", run_views),
            one_view("Modules", storage(sweeps)),
            view_per_sweep(
                "Cost and failures", lambda sweep: [record.cost(sweep.manifest), *record.failures(sweep)]
            ),
            ReportSection("How to repeat it", repeats, "Sweep" if len(repeats) > 1 else ""),
        ]
    )


def _named(every: list[ReportSection]) -> list[ReportSection]:
    """Drop empty views and sections, and give each view, table and chart a unique name."""
    taken = Counter(slug(section.title) for section in every)

    def unique(*parts: str) -> str:
        name = slug(" ".join(parts))
        taken[name] += 1
        return name if taken[name] == 1 else unique(slug(name, 150), str(taken[name]))

    def with_names(section: ReportSection, view: View) -> View:
        within = view.name or view.label
        blocks = [
            replace(block, name=unique(block.name or block.title, within))
            if isinstance(block, Table | Chart)
            else block
            for block in view.blocks
        ]
        return View(view.label, blocks, unique(section.title, within or "all"))

    filled = (
        replace(each, views=[with_names(each, view) for view in each.views if view.blocks]) for each in every
    )
    return [section for section in filled if section.views]


def with_label(block: Block, label: str) -> Block:
    """Put a view's label in the title of one of its blocks, so that the block can stand alone."""
    return replace(block, title=f"{block.title}: {label}") if label else block


def labelled(sweeps: Sequence[NamedSweep]) -> Iterator[Table | Chart]:
    """Yield every table and chart, each with its view's label."""
    for section in sections(sweeps):
        for view in section.views:
            for block in view.blocks:
                if isinstance(block, Table | Chart):
                    yield with_label(block, view.label)
