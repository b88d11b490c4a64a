"""One Optuna study: the trials that tune one task, or under `joint` all of them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import optuna
from optuna.pruners import MedianPruner, NopPruner
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from mocl_dist.pool.trials import Trial
from mocl_dist.results.building import TrialResult, TrialStage
from mocl_dist.runs.plan import Plan
from mocl_dist.runs.stored import params_of
from mocl_dist.search.journal import Journal
from mocl_dist.search.space import Grid, axes_of
from mocl_dist.spec import Params, SearchSpec
from mocl_dist.store import digest

FORMAT = 1  # the version of the attributes that a trial keeps in the journal
STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
TRIALS_BEFORE_PRUNING = 2
EPOCHS_BEFORE_PRUNING = 3  # a first epoch says little, because a low learning rate starts slowly


@dataclass
class Attempt:
    """A trial that is under way."""

    study: "Study"
    trial: optuna.Trial
    params: dict[str, Params]
    points: int = 0  # how many points of its curve the pruner has been told
    pruned: bool = False

    def observe(self, curve: Sequence[tuple[float, bool]]) -> None:
        """Reports new points to the pruner one by one, so that its verdict ignores how they were batched."""
        while self.points < len(curve) and not self.pruned:
            value, last = curve[self.points]
            self.points += 1
            self.trial.report(value, self.points)
            self.pruned = self.trial.number > 0 and not last and self.trial.should_prune()


class Study:
    def __init__(
        self,
        journal: Journal,
        plan: Plan,
        search: SearchSpec,
        method: str,
        order: Sequence[str],
        params: Mapping[str, Params],
    ) -> None:
        """Opens the study that tunes the last task of `order`, or all its tasks, starting from `params`."""
        self.journal, self.plan, self.search = journal, plan, search
        self.method, self.order, self.params = method, order, dict(params)
        self.by_epoch = search.strategy == "stream"
        self.tasks = order[-1:] if self.by_epoch else order
        self.looks_back = search.objective == "all_tasks" and plan.traits(method).forgets and len(order) > 1
        self.axes = axes_of(plan, search, method, order)
        given = {name: getattr(params[axis.task], axis.parameter) for name, axis in self.axes.items()}
        self.given = {name: value for name, value in given.items() if self.axes[name].holds(value)}
        self.grid = Grid(self.axes, self.given) if search.sampler == "grid" else None
        self.budget = min(search.trials, self.grid.trials) if self.grid else search.trials
        self.label = f"{method} {self.tasks[0] if self.by_epoch else 'joint'}"
        self.name = f"{self.label} ({self._fingerprint()})"
        warmup = EPOCHS_BEFORE_PRUNING if self.by_epoch else 0
        self.study = optuna.create_study(
            storage=journal.storage,
            study_name=self.name,
            direction="maximize",
            pruner=MedianPruner(TRIALS_BEFORE_PRUNING, warmup) if search.prune else NopPruner(),
            load_if_exists=True,
        )
        # Lowering `trials` leaves out the later ones.
        trials = self.study.get_trials(deepcopy=False)[: self.budget]
        self.finished = {trial.number: trial for trial in trials if trial.state.is_finished()}
        # These trials were left unfinished by a driver that died.
        self.orphans = [trial for trial in trials if trial.state == TrialState.RUNNING]
        self.asked = len(trials)
        self._earlier_seconds: float = self.study.user_attrs.get("seconds", 0)
        self._began: float | None = None  # a study that waits for its turn spends none of its time

    @property
    def trials_left(self) -> int:
        return (self.asked if self._out_of_time else self.budget) - len(self.finished)

    def ask(self) -> Attempt | None:
        self._began = self._began or time.monotonic()
        if self.orphans:
            # It keeps its number and parameters, so the search goes on as if nothing had happened.
            orphan = self.orphans.pop(0)
            trial, points = optuna.Trial(self.study, orphan._trial_id), orphan.last_step or 0
        elif self.asked < self.budget and not self._out_of_time:
            trial, points = self._new_trial(self.asked), 0
            self.asked += 1
        else:
            return None
        return Attempt(self, trial, self._params_of(trial.params), points)

    def cluster_trial(self, params: Mapping[str, Params]) -> Trial:
        chains = [self.plan.chain(self.method, self.order, seed, params) for seed in self.search.seeds]
        return Trial(chains, self.by_epoch, self.looks_back)

    def tell(self, attempt: Attempt, result: Trial) -> None:
        trial = attempt.trial
        trial.set_user_attr("format", FORMAT)
        trial.set_user_attr(
            "stages", [each.model_dump(by_alias=True) for each in self._stages(attempt, result)]
        )
        trial.set_user_attr("entries", result.entries)
        if attempt.pruned:
            told = self.study.tell(trial, state=TrialState.PRUNED)
        elif result.error:
            trial.set_user_attr("cause", str(result.error))
            told = self.study.tell(trial, state=TrialState.FAIL)
        else:
            told = self.study.tell(trial, result.value())
        self.finished = self.finished | {told.number: told}  # replaced whole: another thread reads it
        self.study.set_user_attr("seconds", self._seconds)
        self.journal.save()

    def winner(self) -> FrozenTrial | None:
        """Returns the best trial. The earliest wins a tie, so the given parameters stay unless beaten."""
        complete = [trial for trial in self.finished.values() if trial.state == TrialState.COMPLETE]
        return max(complete, key=lambda trial: (trial.value, -trial.number), default=None)

    def winning_params(self) -> dict[str, Params] | None:
        winner = self.winner()
        return self._params_of(winner.params) if winner else None

    def results(self) -> list[TrialResult]:
        winner = None if self.trials_left else self.winner()
        return [
            TrialResult(
                study=self.name,
                method=self.method,
                number=number,
                state=STATES[trial.state],
                value=trial.value,
                winner=trial is winner,
                params=self._as_trained(trial.params),
                entries=trial.user_attrs.get("entries", []),
                stages=[TrialStage(**stage) for stage in trial.user_attrs.get("stages", [])],
                cause=trial.user_attrs.get("cause"),
            )
            for number, trial in sorted(self.finished.items())
        ]

    @cached_property
    def importances(self) -> list[dict[str, Any]]:
        """Each parameter's importance, as rows of a table. It is cached, so read it once the study ends."""
        # A copy in memory leaves out trials past the budget, and a first trial from outside the space.
        usable = optuna.create_study(direction="maximize")
        usable.add_trials(
            trial
            for trial in self.finished.values()
            if trial.state == TrialState.COMPLETE and trial.params.keys() == self.axes.keys()
        )
        if len({trial.value for trial in usable.trials}) < 2:
            return []
        row = {"study": self.name, "method": self.method}
        return [
            row | {"task": self.axes[name].task, "parameter": self.axes[name].parameter, "importance": value}
            for name, value in optuna.importance.get_param_importances(usable).items()
        ]

    @property
    def _seconds(self) -> float:
        return self._earlier_seconds + (time.monotonic() - self._began if self._began else 0)

    @property
    def _out_of_time(self) -> bool:
        return self.asked > 0 and self._seconds >= (self.search.seconds or float("inf"))

    def _new_trial(self, number: int) -> optuna.Trial:
        names = list(self.axes)
        if number == 0:
            names = list(self.given)  # a value from outside the space is used, but Optuna is not told of it
            self.study.enqueue_trial(self.given)
        elif self.grid:
            self.study.enqueue_trial(self.grid.point(number))
        self.study.sampler = self._sampler(number)
        return self.study.ask({name: self.axes[name].distribution for name in names})

    def _sampler(self, number: int) -> BaseSampler:
        """Seeds a sampler from the trial's number, so that a resumed search draws as an unbroken one does."""
        seed = int(digest([self.search.sampler_seed, self.tasks, number])[:8], 16)
        if self.search.sampler != "tpe":
            return RandomSampler(seed)
        return TPESampler(seed=seed, n_startup_trials=max(3, min(10, self.budget // 3)))

    def _params_of(self, values: Mapping[str, Any]) -> dict[str, Params]:
        params = dict(self.params)
        for name, value in values.items():
            axis = self.axes[name]
            params[axis.task] = params[axis.task].model_copy(update={axis.parameter: value})
        return params

    def _as_trained(self, values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Returns each task's parameters as trained, after the method has reset those that it ignores."""
        chain = self.plan.chain(self.method, self.order, self.search.seeds[0], self._params_of(values))
        return {
            task: params_of(spec.config, self.plan.registry)
            for task, spec in zip(self.order, chain.specs, strict=True)
            if task in self.tasks
        }

    def _fingerprint(self) -> str:
        """Hashes all that the trials' values depend on, so that an edited sweep resumes no stale trials."""
        plan_ids = [list(chain.plan_ids()) for chain in self.cluster_trial(self.params).chains]
        stages = [each[-1:] if self.by_epoch else each for each in plan_ids]
        space = {
            name: optuna.distributions.distribution_to_json(axis.distribution)
            for name, axis in self.axes.items()
        }
        rules: list[object] = [self.search.sampler, self.search.sampler_seed, self.search.prune]
        if self.looks_back:
            rules.append("all_tasks")
        return digest([stages, space, *rules])[:10]

    def _stages(self, attempt: Attempt, result: Trial) -> list[TrialStage]:
        """Lists the trial's stages up to the point where it was pruned.

        The worker may have got further before it was told to stop.
        """
        cut = attempt.points if attempt.pruned else None
        stages = []
        for seed, chain in enumerate(result.chains):
            for index in result.judged if self.by_epoch else result.judged[:cut]:
                epochs = result.epochs[seed].get(index, ())[: cut if self.by_epoch else None]
                stage = result.stages[seed].get(index) if epochs and epochs[-1].last else None
                config, facts = chain.specs[index].config, stage.facts if stage else None
                if epochs:
                    key = result.keys[seed][index]
                    stages.append(
                        TrialStage(
                            key=key, task=config.task.name, seed=config.seed, epochs=list(epochs), facts=facts
                        )
                    )
        return stages
