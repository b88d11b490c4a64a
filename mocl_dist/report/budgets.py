"""How much tuning each method had, so that a reader can see whether the comparison is fair."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mocl_dist.errors import counted
from mocl_dist.report.model import Cell, Table, grouped, listed
from mocl_dist.report.naming import method_name
from mocl_dist.report.parameters import space_of
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec import SearchSpec
from mocl_dist.spec.search import Values, describe_space


@dataclass(frozen=True)
class Budget:
    """The tuning that one method had: its own trials, another method's winners, or no search."""

    trials: int = 0
    strategy: str | None = None
    winners_of: str | None = None

    def __str__(self) -> str:
        if self.winners_of:
            return f"the winners of {self.winners_of}"
        return counted(self.trials, f"{self.strategy} trial") if self.strategy else "no search"


def budgets(sweep: NamedSweep) -> dict[str, Budget]:
    search, tuned_by = sweep.spec.search, sweep.manifest.tuned_by
    if search is None:
        return dict.fromkeys(sweep.manifest.trained_methods, Budget())
    trials = grouped(sweep.tables["trials"].select(["method", "trial"]).to_pylist(), "method")

    def budget(method: str) -> Budget:
        if method not in search.method:
            return Budget(winners_of=tuned_by[method])
        # A time limit or a small grid can end a study early, so count the trials that really ran.
        done = [trial["trial"] + 1 for trial in trials.get((tuned_by[method],), [])]
        is_over = done and sweep.manifest.state == "finished"
        return Budget(max(done) if is_over else search.trials, search.strategy)

    return {method: budget(method) for method in sweep.manifest.trained_methods}


def reads_old_rows(sweep: NamedSweep, method: str) -> bool:
    """Whether the method's trials were judged on earlier tasks' validation rows too."""
    search = sweep.spec.search
    looks_back = search is not None and search.objective == "all_tasks" and len(sweep.orders[1]) > 1
    return looks_back and sweep.manifest.methods[method].forgets


def tuned_alike(sweep: NamedSweep) -> Iterator[str]:
    """Say so if all methods had the same budget. If they did not, a caution says that instead."""
    search, had = sweep.spec.search, budgets(sweep)
    if search and len(had) > 1 and len(distinct := set(had.values())) == 1:
        for_each = " for each task" if search.strategy == "stream" else ""
        budget = distinct.pop()
        studies = grouped(sweep.tables["trials"].select(["method", "task"]).to_pylist(), "method", "task")
        up_to = "up to " if any(len(trials) < budget.trials for trials in studies.values()) else ""
        yield f"The {len(had)} methods were tuned alike: each had {up_to}{budget}{for_each}."


def _searched(spaces: Mapping[str, Mapping[str, Values]]) -> str:
    """Describe the tasks' spaces together, or task by task if they give one parameter different values."""
    phrases = {(name, describe_space([{name: own[name]}])) for own in spaces.values() for name in own}
    if len(phrases) == len({name for name, _ in phrases}):
        return describe_space(spaces.values())
    tasks_of: dict[str, list[str]] = {}
    for task, space in spaces.items():
        if space:
            tasks_of.setdefault(describe_space([space]), []).append(task)
    return " ".join(f"For {listed(tasks)}: {text}." for text, tasks in tasks_of.items())


def budgets_table(sweep: NamedSweep, search: SearchSpec) -> Table:
    trials, tuned_by = grouped(sweep.tables["trials"].to_pylist(), "method"), sweep.manifest.tuned_by
    rows: list[list[Cell]] = []
    for method, budget in budgets(sweep).items():
        tuner = tuned_by[method]
        spaces = {trial["task"]: space_of(sweep, trial) for trial in trials.get((tuner,), [])}
        is_on_all = search.strategy == "joint" or reads_old_rows(sweep, tuner)
        judged = "all tasks so far" if is_on_all else "the new task"
        rows.append([method_name(sweep, method), str(budget), judged, _searched(spaces)])
    notes = [
        f"{listed([tuner, *twins])} train the same stages, so they share one search."
        for tuner in sweep.manifest.tuners
        if (twins := [each for each in search.method if each != tuner and tuned_by[each] == tuner])
    ]
    columns = ["Method", "Budget", "Judged on", "Searched"]
    return Table("How each method was tuned", columns, rows, 1, notes, name="tuning-budgets")
