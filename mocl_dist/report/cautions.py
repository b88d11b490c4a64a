"""What a reader must know before trusting a ranking."""

from collections.abc import Iterator, Sequence
from itertools import product

from mocl_dist.errors import counted
from mocl_dist.report.budgets import Budget, budgets, reads_old_rows
from mocl_dist.report.model import listed
from mocl_dist.report.naming import variants_named
from mocl_dist.report.wording import is_trivial
from mocl_dist.results.statistics import NamedSweep

STATES = {
    "running": "This sweep has not finished.",
    "interrupted": "This sweep was interrupted; the same command resumes it.",
    "failed": "Part of this sweep failed.",
}
MOST_CASES = 4  # a caution counts any further cases without naming them


def unfinished(sweeps: Sequence[NamedSweep]) -> str:
    """Warn of sweeps that did not finish and of missing runs. The text is empty if all is complete."""
    by_state: dict[str, list[NamedSweep]] = {}
    for sweep in sweeps:
        if sweep.manifest.state != "finished":
            by_state.setdefault(sweep.manifest.state, []).append(sweep)
    warnings = []
    for state, affected in by_state.items():
        which = f"{variants_named(affected, sweeps)}: " if len(affected) < len(sweeps) else ""
        warnings.append(which + STATES[state])
    # A run has finished only when every one of its routers has scored it.
    counts = [
        min(map(sweep.finished, sweep.lines_of(method, config)))
        for sweep in sweeps
        for method in sweep.spec.methods
        for config in sweep.configs_of(method)
    ]
    finished, expected = map(sum, zip(*counts, strict=True))
    if finished < expected:
        warnings.append(f"Missing: {expected - finished:,} of {counted(expected, 'final run')}.")
    return " ".join(warnings)


def cautions(sweeps: Sequence[NamedSweep]) -> list[str]:
    return [*unfair(sweeps), *_old_data(sweeps), *_trivial(sweeps)]


def unfair(sweeps: Sequence[NamedSweep]) -> list[str]:
    """Return the cautions that a table needs as notes, because no mark in its cells shows them."""
    return [*_unequal_tuning(sweeps), *_tuned_on_old_data(sweeps), *_unlike(sweeps), *_shared_rows(sweeps)]


def _shared_rows(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    counts = dict.fromkeys(
        f"{facts.shared_test_rows:,} of {facts.test_rows:,} in {name}"
        for sweep in sweeps
        for name, facts in sweep.manifest.all_tasks.items()
        if facts.shared_test_rows
    )
    if counts:
        yield (
            "Some test rows are also in the training or validation data (data.overlap: keep), "
            f"which flatters the scores: {listed(list(counts))}."
        )


def _tuned_on_old_data(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    methods = dict.fromkeys(
        method for sweep in sweeps for method in sweep.manifest.tuners if reads_old_rows(sweep, method)
    )
    if methods:
        names = listed(list(methods), most=len(methods))  # no mark in a table shows which they are
        yield f"The search for {names} read earlier tasks' validation rows (objective: all_tasks)."


def _unequal_tuning(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    had: dict[Budget, dict[NamedSweep, list[str]]] = {}
    for sweep in sweeps:
        for method, budget in budgets(sweep).items():
            had.setdefault(budget, {}).setdefault(sweep, []).append(method)

    def who(methods: dict[NamedSweep, list[str]]) -> str:
        if len(sweeps) > 1 and all(each == sweep.manifest.trained_methods for sweep, each in methods.items()):
            return variants_named(list(methods), sweeps)
        names = listed(list(dict.fromkeys(method for each in methods.values() for method in each)))
        if len(methods) < len(sweeps):
            return f"{names} in {variants_named(list(methods), sweeps)}"
        return names

    if len(had) > 1:
        cases = "; ".join(f"{who(methods)} had {budget}" for budget, methods in had.items())
        yield f"Tuning was unequal: {cases}."


def _unlike(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    def test_sizes(sweep: NamedSweep) -> frozenset[tuple[str, int]]:
        return frozenset((name, facts.test_rows) for name, facts in sweep.manifest.tasks.items())

    if len({sweep.measure("known") for sweep in sweeps}) > 1:
        yield "These sweeps differ in their tasks or metrics. Only those that agree are ranked together."
    elif len({test_sizes(sweep) for sweep in sweeps}) > 1:
        yield "These sweeps were scored on different test rows, so their differences are not paired by row."
    if len({frozenset(sweep.spec.seeds) for sweep in sweeps}) > 1:
        yield "These sweeps differ in their seeds, so their differences are not paired by seed."


def _old_data(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    keeps = {
        method: each.manifest.methods[method].keeps_old_data
        for each in sweeps
        for method in each.manifest.trained_methods
    }
    if any(keeps.values()) and not all(keeps.values()):
        names = listed([method for method in keeps if keeps[method]])
        yield f"Old data: {names} trained on earlier tasks' rows, and the others did not."


def _is_trivial_on(sweep: NamedSweep, method: str, task: str) -> bool:
    """Whether the method does no better than the commonest class, judged by its tuned runs if any."""
    scores = (
        sweep.average(sweep.first_line(method, config), task=task) for config in reversed(sweep.configs)
    )
    return is_trivial(sweep, next(filter(None, scores), None), sweep.orders, task)


def _trivial(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    found: dict[str, list[tuple[NamedSweep, str]]] = {}
    for sweep in sweeps:
        for method, task in product(sweep.manifest.trained_methods, sweep.manifest.tasks):
            if _is_trivial_on(sweep, method, task):
                found.setdefault(method, []).append((sweep, task))

    def where(places: list[tuple[NamedSweep, str]]) -> str:
        tasks = listed(list(dict.fromkeys(task for _, task in places)), 4)
        if len(sweeps) == 1:
            return tasks
        variants = list(dict.fromkeys(sweep for sweep, _ in places))
        which = variants_named(variants, sweeps) if len(variants) == 1 else counted(len(variants), "variant")
        return f"{tasks} in {which}"

    methods_at: dict[str, list[str]] = {}
    for method, places in found.items():
        methods_at.setdefault(where(places), []).append(method)
    cases = [f"{listed(methods)} on {place}" for place, methods in methods_at.items()]
    if len(cases) > MOST_CASES:
        cases = [*cases[:MOST_CASES], f"and {len(cases) - MOST_CASES} more"]
    if cases:
        yield f"No better than always answering the commonest class: {'; '.join(cases)}."
