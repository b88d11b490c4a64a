"""The entries of `summary.json`, which trackers are sent too. Scores run from 0 to 1."""

from typing import Any

from mocl_dist.results.estimates import Estimate, MeanScore
from mocl_dist.results.evaluations import held_out_score, incremental_average, score_before_learning
from mocl_dist.results.statistics import Line, NamedSweep


def headline(sweep: NamedSweep) -> list[dict[str, Any]]:
    return [line._asdict() | _figures(sweep, line) | _evaluations(sweep, line) for line in sweep.lines]


def _figures(sweep: NamedSweep, line: Line) -> dict[str, Any]:
    def mean(estimate: Estimate | None) -> float | None:
        return estimate.mean if estimate else None

    average = sweep.average(line)
    low, high = average.bounds(average.margin) if average else (None, None)
    total_low, total_high = average.bounds(average.total_margin()) if average else (None, None)
    finished, expected = sweep.finished(line)
    return {
        "metric": sweep.metric(line.router),
        "mean": mean(average),
        "low": low,
        "high": high,
        "total_low": total_low,
        "total_high": total_high,
        "orders": [mean(sweep.average(line, [order])) for order in sweep.orders],
        "forward_transfer": mean(sweep.forward_transfer(line)),
        "backward_transfer": mean(sweep.backward_transfer(line)),
        "forgetting": mean(sweep.forgetting(line)),
        "hindsight": sweep.is_hindsight(line.config, sweep.orders),
        "runs_finished": finished,
        "runs_expected": expected,
    }


def _evaluations(sweep: NamedSweep, line: Line) -> dict[str, Any]:
    """The figures of the report's Evaluations. Each is None where the line was not scored for it."""

    def mean(score: MeanScore | None) -> float | None:
        return score.estimate.mean if score else None

    held_out = sweep.spec.evaluate.held_out if sweep.scores_unlearnt(line) else []
    is_incremental = not line.task_known and sweep.is_scored_throughout(line)
    return {
        "incremental": mean(incremental_average(sweep, line)) if is_incremental else None,
        "held_out": mean(held_out_score(sweep, line, held_out)) if held_out else None,
        "held_out_tasks": {task: mean(held_out_score(sweep, line, [task])) for task in held_out},
        "future": mean(score_before_learning(sweep, line)),
    }
