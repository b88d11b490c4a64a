"""What a reader must know before trusting a ranking."""

from collections.abc import Iterator, Sequence

from mocl_dist.report.budgets import efforts, reads_old_rows
from mocl_dist.report.model import counted, listed
from mocl_dist.report.naming import variants_named
from mocl_dist.report.wording import is_trivial
from mocl_dist.results.statistics import NamedSweep

STATES = {
    "running": "This sweep has not finished.",
    "interrupted": "This sweep was interrupted; the same command resumes it.",
    "failed": "Part of this sweep failed.",
    "finished": "",
}


def unfinished(sweeps: Sequence[NamedSweep]) -> str:
    """Empty when the results are whole."""
    counts = [
        min(map(sweep.finished, sweep.lines_of(method, config)))
        for sweep in sweeps
        for method in sweep.spec.methods
        for config in sweep.configs
    ]
    finished, expected = map(sum, zip(*counts, strict=True))
    states: dict[str, list[NamedSweep]] = {}
    for sweep in sweeps:
        states.setdefault(sweep.manifest.state, []).append(sweep)
    warnings = [
        f"{variants_named(each, sweeps)}: " * (len(each) < len(sweeps)) + STATES[state]
        for state, each in states.items()
        if STATES[state]
    ]
    gaps = f"Missing: {expected - finished:,} of {counted(expected, 'final run')}."
    return " ".join([*warnings, *[gaps] * (finished < expected)])


def cautions(sweeps: Sequence[NamedSweep]) -> list[str]:
    return [*unfair(sweeps), *_old_data(sweeps), *_trivial(sweeps)]


def unfair(sweeps: Sequence[NamedSweep]) -> list[str]:
    """Those that no mark in a table shows."""
    return [*_unequal_tuning(sweeps), *_tuned_on_old_data(sweeps), *_unlike(sweeps), *_shared_rows(sweeps)]


def _shared_rows(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    counts = dict.fromkeys(
        f"{facts.shared_test_rows:,} of {facts.test_rows:,} in {name}"
        for sweep in sweeps
        for name, facts in sweep.manifest.tasks.items()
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
        names = listed(list(methods))
        yield f"The search for {names} read earlier tasks' validation rows (objective: all_tasks)."


def _unequal_tuning(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    had: dict[str, dict[NamedSweep, list[str]]] = {}
    for sweep in sweeps:
        for method, effort in efforts(sweep).items():
            had.setdefault(effort, {}).setdefault(sweep, []).append(method)

    def who(methods: dict[NamedSweep, list[str]]) -> str:
        if len(sweeps) > 1 and all(each == sweep.spec.methods for sweep, each in methods.items()):
            return variants_named(list(methods), sweeps)
        names = listed(list(dict.fromkeys(method for each in methods.values() for method in each)))
        return names + f" in {variants_named(list(methods), sweeps)}" * (len(methods) < len(sweeps))

    if len(had) > 1:
        yield (
            "Tuning was unequal: "
            + "; ".join(f"{who(each)} had {effort}" for effort, each in had.items())
            + "."
        )


def _unlike(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    if len({sweep.measure("known") for sweep in sweeps}) > 1:
        yield "These sweeps differ in their tasks or metrics. Only those that agree are ranked together."
    elif (
        len({frozenset((name, each.test_rows) for name, each in s.manifest.tasks.items()) for s in sweeps})
        > 1
    ):
        yield "These sweeps were scored on different test rows, so their differences are not paired by row."
    if len({frozenset(sweep.spec.seeds) for sweep in sweeps}) > 1:
        yield "These sweeps differ in their seeds, so their differences are not paired by seed."


def _old_data(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    keeps = {
        method: each.manifest.methods[method].keeps_old_data
        for each in sweeps
        for method in each.spec.methods
    }
    if any(keeps.values()) and not all(keeps.values()):
        names = listed([method for method in keeps if keeps[method]])
        yield f"Old data: {names} trained on earlier tasks' rows, which the others never see again."


def _trivial(sweeps: Sequence[NamedSweep]) -> Iterator[str]:
    found: dict[str, list[tuple[NamedSweep, str]]] = {}
    for sweep in sweeps:
        for method in sweep.spec.methods:
            for task in sweep.spec.tasks:
                scores = (
                    sweep.average(sweep.first_line(method, each), task=task) for each in sweep.configs[::-1]
                )
                if is_trivial(sweep, next(filter(None, scores), None), sweep.orders, task):
                    found.setdefault(method, []).append((sweep, task))
    methods: dict[str, list[str]] = {}
    for method, each in found.items():
        variants, tasks = (list(dict.fromkeys(side)) for side in zip(*each, strict=True))
        which = variants_named(variants, sweeps) if len(variants) == 1 else counted(len(variants), "variant")
        methods.setdefault(listed(tasks, 4) + f" in {which}" * (len(sweeps) > 1), []).append(method)
    if cases := [f"{listed(each)} on {where}" for where, each in methods.items()]:
        more = f"; and {len(cases) - 4} more" * (len(cases) > 4)
        yield f"No better than always answering the commonest class: {'; '.join(cases[:4])}{more}."
