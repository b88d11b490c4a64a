"""One sweep's methods side by side: by order and task, under each router, and beside published figures."""

from mocl_dist.report.forgetting import forgetting_by_task
from mocl_dist.report.model import NOT_COMPARABLE, Cell, Number, ReportBlock, Table, percent
from mocl_dist.report.naming import line_name, method_name
from mocl_dist.report.wording import average, forgetting, legend, marked, measure, shown_config
from mocl_dist.results.statistics import Line, NamedSweep
from mocl_dist.spec.schema import Figure

REVEALED = (
    "The tasks' field names or templates differ, so an input can give its task away. "
    "Scores with the task unknown may be higher than the text alone would earn."
)
SOURCE_ROWS = (
    "Those row counts are the sizes of the source files, here and in the publication. "
    "The rows that this sweep drew from its sources are under Data."
)


def _figures(sweep: NamedSweep) -> dict[Line, Figure]:
    """Match each published figure to a `given` line, since only those use the published parameters."""
    figures = sweep.spec.published.figures if sweep.spec.published else []
    return {
        Line(figure.method, "given", "gaussian" if figure.method == "epi" else figure.router): figure
        for figure in figures
    }


def _published(sweep: NamedSweep, value: float | None) -> Cell:
    if value is None:
        return ""
    return Number(value, style="", marks=NOT_COMPARABLE if sweep.manifest.differences else "")


def scores_table(title: str, sweep: NamedSweep, lines: list[Line], by_order: bool = True) -> Table:
    routed = any(not line.task_known for line in lines)
    keys = ["Method", "Router", "Config"] if routed else ["Method", "Config"]
    orders = list(sweep.orders) if by_order and len(sweep.orders) > 1 else []
    figures = {line: each.average for line, each in _figures(sweep).items() if line in lines}
    rows = []
    for line in lines:
        name = method_name(sweep, line.method)
        row: list[Cell] = [name, line.router, line.config] if routed else [name, line.config]
        row += [average(sweep, line, order) for order in (None, *orders)]
        if figures:
            row.append(_published(sweep, figures.get(line)))
        finished, expected = sweep.finished(line)
        rows.append([*row, f"{finished} of {expected}"])
    notes = [measure([(sweep, line) for line in lines]), *legend([sweep], rows)]
    if len({frozenset(tasks) for tasks in sweep.orders.values()}) > 1:
        notes.append("The orders hold different tasks; the average gives each order the same weight.")
    if routed and sweep.manifest.inputs_reveal_task:
        notes.append(REVEALED)
    columns = [*keys, "Average", *(f"Order {order}" for order in orders)]
    if figures:
        columns.append("Published")
    return Table(title, [*columns, "Runs"], rows, len(keys), notes)


def _by_task_table(sweep: NamedSweep) -> Table:
    config, facts = shown_config(sweep), sweep.manifest.tasks
    rows: list[list[Cell]] = [
        [line_name(sweep, line), *(average(sweep, line, task=task) for task in facts)]
        for line in sweep.lines_under(config)
    ]
    floors = [percent(each.commonest_score) for each in facts.values()]
    if any(floor is not None for floor in floors):
        rows.append(["commonest class", *("" if floor is None else Number(floor) for floor in floors)])
    notes = [f"The {config} runs after their last task, over orders and seeds.", *legend([sweep], rows)]
    return Table("Scores by task", ["Method", *facts], rows, 1, notes)


def _routers_table(sweep: NamedSweep, lines: list[Line]) -> Table:
    rows: list[list[Cell]] = [
        [method_name(sweep, line.method), line.router, line.config]
        + [average(sweep, line, metric=metric) for metric in ("mixed", "strict", "routing")]
        for line in lines
    ]
    notes = ["Label: the label's name is right. Strict: task and label are. Routing: the task is."]
    if sweep.strict:
        notes.append("Strict is the headline, as label names are bare numbers or shared by all tasks.")
    columns = ["Method", "Router", "Config", "Label", "Strict", "Routing"]
    return Table("Routers", columns, rows, 3, notes + legend([sweep], rows))


def _transfer_table(sweep: NamedSweep, lines: list[Line]) -> Table:
    forward, orders = "per_task" in sweep.spec.methods, sweep.transfer_orders
    figures = {line: each.forward_transfer for line, each in _figures(sweep).items()}
    published = forward and any(figures.get(line) is not None for line in lines)
    rows = []
    for line in lines:
        row: list[Cell] = [method_name(sweep, line.method), line.config]
        if forward:
            gain = marked(sweep, sweep.forward_transfer(line), line.config, orders, signed=True)
            # Without given runs, a method that trains nothing has no runs of per_task to be set against.
            row.append(gain if line.method != "per_task" and line.config in sweep.configs else "")
        if published:
            row.append(_published(sweep, figures.get(line)))
        backward = marked(sweep, sweep.backward_transfer(line), line.config, orders, signed=True)
        rows.append([*row, backward, forgetting(sweep, line)])
    notes = [
        "Forward: a task's score just after it is learnt, less that of per_task, from the second task on."
        if forward
        else "Forward transfer needs per_task among the methods.",
        "Backward: a task's final score, less its score just after it was learnt.",
        "Forgetting: a task's best earlier score, less its final score.",
    ]
    columns = ["Method", "Config"]
    if forward:
        columns.append("Forward")
    if published:
        columns.append("Published forward")
    return Table("Transfer", [*columns, "Backward", "Forgetting"], rows, 2, notes + legend([sweep], rows))


def _difference(ours: Number, published: float) -> Number:
    gap = None if ours.value is None else ours.value - published
    return Number(gap, "+z.1f", ours.margin, seed_margin=ours.seed_margin)


def _published_table(sweep: NamedSweep, source: str) -> Table:
    figures, differences = _figures(sweep), sweep.manifest.differences
    orders = max(len(figure.orders) for figure in figures.values())
    rows = []
    for line, figure in figures.items():
        ours = average(sweep, line) if line in sweep.lines else None
        row: list[Cell] = [line.method, line.router, ours or "", _published(sweep, figure.average)]
        if not differences:
            row.append(_difference(ours, figure.average) if ours else "")
        padded = [*figure.orders, *[None] * (orders - len(figure.orders))]
        rows.append(row + [_published(sweep, value) for value in padded])
    notes = [f"Source: {source}", *legend([sweep], rows), *(f"Differs: {each}" for each in differences)]
    if sweep.manifest.row_counts_differ:
        notes.append(SOURCE_ROWS)
    if sweep.spec.search:
        notes.append("Tuned runs are never comparable with published figures, so only given runs are shown.")
    columns = ["Method", "Router", "This sweep", "Published"]
    if not differences:
        columns.append("Difference")
    columns += [f"Their order {order + 1}" for order in range(orders)]
    title = "Published figures (not comparable)" if differences else "Published figures"
    return Table(title, columns, rows, 2, notes, name="published")


def method_tables(sweep: NamedSweep) -> list[ReportBlock]:
    known = [line for line in sweep.lines if line.task_known]
    routed = [line for line in sweep.lines if not line.task_known]
    blocks: list[ReportBlock] = []
    if known:
        blocks.append(scores_table("Task known (TIL)", sweep, known))
    if routed:
        blocks += [scores_table("Task unknown (CIL)", sweep, routed), _routers_table(sweep, routed)]
    blocks.append(_by_task_table(sweep))
    if known and sweep.transfer_orders:
        blocks.append(_transfer_table(sweep, known))
    if sweep.transfer_orders and any(map(sweep.is_scored_throughout, sweep.lines)):
        blocks.append(forgetting_by_task(sweep))
    if (published := sweep.spec.published) and published.figures:
        blocks.append(_published_table(sweep, published.source))
    return blocks
