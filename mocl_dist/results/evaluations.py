"""The figures of the evaluations that a sweep's `evaluate` asks for. None of them enters a run's average."""

from collections.abc import Sequence

from mocl_dist.results.estimates import MeanScore, mean_of
from mocl_dist.results.statistics import Line, NamedSweep

BACKBONE_ALONE = Line("no_module", "given", "known")


def _whole_mean(scores: Sequence[MeanScore | None]) -> MeanScore | None:
    present = [score for score in scores if score]
    return mean_of(present) if present and len(present) == len(scores) else None


def incremental_average(sweep: NamedSweep, line: Line) -> MeanScore | None:
    """The average incremental accuracy: the mean score of the tasks so far, averaged over all the steps."""

    def step(order: int, after: int) -> MeanScore | None:
        so_far = [(after, task) for task in sweep.orders[order][:after]]
        return sweep.mean_score(line, lambda *_: so_far, [order], sweep.metric(line.router))

    def of_order(order: int) -> MeanScore | None:
        return _whole_mean([step(order, after) for after in range(1, len(sweep.orders[order]) + 1)])

    return _whole_mean([of_order(order) for order in sweep.orders])


def held_out_score(
    sweep: NamedSweep, line: Line, tasks: Sequence[str], after: int | None = None
) -> MeanScore | None:
    """The mean score of held-out tasks, after the last task or in the orders that have `after` tasks."""
    orders = [order for order, learnt in sweep.orders.items() if len(learnt) >= (after or 0)]
    return sweep.mean_score(
        line, lambda order, _: [(after or len(sweep.orders[order]), task) for task in tasks], orders
    )


def score_before_learning(sweep: NamedSweep, line: Line) -> MeanScore | None:
    """The mean, from the second task on, of a task's score just before it is learnt."""
    return sweep.mean_score(
        line, lambda order, _: list(enumerate(sweep.orders[order]))[1:], sweep.transfer_orders
    )
