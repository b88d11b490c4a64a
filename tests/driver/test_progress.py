"""What a user sees of the stages while they train."""

import io
import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from benchmarks.simulation import simulated_plan
from mocl_dist import run_sweep
from mocl_dist.driver.console import PrintableConsole
from mocl_dist.driver.output.clock import SharedClock
from mocl_dist.driver.steps import display
from mocl_dist.learning.config import Epoch
from mocl_dist.learning.steps import Step
from mocl_dist.pool import in_process
from mocl_dist.pool.executor import Owner, Position, RunningJob
from mocl_dist.pool.hardware import WorkerResources
from mocl_dist.pool.in_process import InProcess
from mocl_dist.pool.tally import Tally
from mocl_dist.runs.jobs import UnlearntJob
from tests.support.commands import rows
from tests.support.tasks import write_sweep

HERE = WorkerResources("cpu", False, 1, 1, {}, elastic=False)
EPOCHS = [Epoch(0.9, 0.75, 1, False), Epoch(0.7, None, 1, False)]
NAME = "mocl: agnews (seed 0, lr 0.01, size 10)"
STAGE = RunningJob(Owner(), NAME, True, Position.at(Step(EPOCHS[:1], 120, 500, loss_sum=30.0, rows=60)))
FIGURES = ": epoch 2, step 120/500, loss 0.500, validation 0.750"


@pytest.fixture
def terminal(monkeypatch):
    console = PrintableConsole(
        file=io.StringIO(), force_interactive=True, force_terminal=True, soft_wrap=True
    )
    console.size = 80, 8
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(display, "console", console)
    monkeypatch.setattr(sys, "gettrace", lambda: None)
    return console.file


def test_positions_follow_the_training_and_the_loss_is_read_only_when_a_report_is_due(
    bert_folder, tmp_path, monkeypatch
):
    file = write_sweep(tmp_path, bert_folder, orders=[["animals"]], routers=[], whole_curves=True)
    positions, reads, step, read_loss = [], [], InProcess.step, Step.read_loss

    def watched_step(executor, taken):
        step(executor, taken)
        positions.append(executor.progress().running[0].position)

    monkeypatch.setattr(InProcess, "step", watched_step)
    monkeypatch.setattr(Step, "read_loss", lambda taken: reads.append(taken) or read_loss(taken))
    monkeypatch.setattr(in_process, "STEP_SECONDS", 0)
    run_sweep(file, ["params.epochs=2"], out=tmp_path / "often", workers=0)
    first, second = rows(tmp_path / "often/tiny", "epochs")
    assert [(each.epoch, each.steps) for each in positions] == [
        (e, (s, 3)) for e in (1, 2) for s in (1, 2, 3)
    ]
    assert [positions[2].loss, positions[5].loss] == [first["loss"], second["loss"]]
    assert [each.validation for each in positions] == [None] * 3 + [(1, first["validation"])] * 3
    monkeypatch.setattr(in_process, "STEP_SECONDS", 3600)
    run_sweep(file, ["params.epochs=2"], out=tmp_path / "seldom", workers=0)
    assert len(reads) == 6 < len(positions)


def test_a_score_from_before_an_epoch_that_was_not_scored_names_its_epoch():
    expected = ": epoch 2 done, loss 0.700, validation 0.750 at epoch 1"
    assert display.position_text(Position.after(EPOCHS)) == expected


def test_a_small_terminal_keeps_the_figures_and_puts_stages_before_scores(terminal):
    score = RunningJob(Owner(), "mocl: scoring agnews", trains=False)
    with display.displaying(HERE, [None]) as shown:
        shown.show("", Tally().progress([score, *[STAGE] * 5]), 0)
        screen = terminal.getvalue()
    assert screen.count(f"  mocl: agnews (seed 0, lr…{FIGURES}") == 4
    assert "5 running" in screen and "and 2 more" in screen and "scoring" not in screen


def test_a_breakpoint_gets_the_terminal_to_itself(terminal, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: None)
    with display.displaying(HERE, [None]) as shown:
        shown.show("", Tally().progress([STAGE]), 0)
        breakpoint()
        before = terminal.getvalue()
        shown.show("", Tally().progress([STAGE]), 0)
        assert FIGURES in before and terminal.getvalue() == before


@pytest.mark.parametrize(("stages", "listings"), [(1, 30), (50, 3)])
def test_a_log_lists_every_stage_but_less_often_when_there_are_many(stages, listings, monkeypatch, caplog):
    monkeypatch.setattr(time, "monotonic", iter(range(1000)).__next__)
    shown = display.Display(HERE, ["a", "b"], live=None)
    progress = Tally().progress([replace(STAGE, owner=Owner(1))] * stages)
    with caplog.at_level(logging.INFO, "mocl_dist"):
        statuses = [shown.show("", progress, 0) for _ in range(600)]
    assert caplog.messages.count(f"  {NAME} in b{FIGURES}") == stages * listings
    assert FIGURES in statuses[0]


@pytest.mark.parametrize(("trials_scores", "stored_scores"), [(1, 0), (40, 0), (1, 2)])
def test_a_score_that_is_left_takes_as_long_as_those_that_were_computed(
    trials_scores, stored_scores, monkeypatch
):
    now, tally = [0], Tally()
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    runs = simulated_plan(orders=["ab"], seeds=1, methods=["mocl"]).given_runs()
    (result,) = tally.begin(runs, Owner())
    result.known = {(task, task): "a record" for task in range(stored_scores)}
    stage, score = runs[0].chain.job(0, {}), UnlearntJob(runs[0].tests[0])
    for job, seconds in [(stage, 600), *[(score, 120)] * trials_scores]:
        with tally.timing(job):
            now[0] += seconds
        tally.count(job, Owner(), stored=False)
    scores = runs[0].scores - stored_scores
    line = display.progress_line(tally.progress([]), unasked=0, workers=1)
    assert line.endswith(f" 2 left, {scores} scores left, about {2 * 10 + scores * 2} min to go")


def test_two_threads_that_ask_for_the_progress_at_once_get_each_curve_once():
    tally, owners = Tally(), [Owner(number) for number in range(20_000)]
    stage = simulated_plan(orders=["a"], seeds=1, methods=["mocl"]).given_runs()[0].chain.job(0, {})
    for owner in owners:
        tally.hear(stage, owner, EPOCHS)
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor() as threads:
            answers = list(threads.map(tally.progress, [[], []]))
    finally:
        sys.setswitchinterval(usual)
    assert sorted(curve.owner for each in answers for curve in each.curves) == owners


def test_variants_that_overlap_divide_the_wall_time_between_them(monkeypatch):
    now = [10]
    monkeypatch.setattr(time, "time", lambda: now[0])
    clock = SharedClock(started=0)
    first, second = clock.join(), clock.join()
    now[0] = 30
    assert (first.started, first.share()) == (0, 20)
    first.leave()
    now[0] = 35
    assert (second.started, second.share()) == (10, 15)
