"""Does jobs on one loaded backbone, and stores their results."""

import io
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch

from mocl_dist.backbones.execution.devices import restoring_torch_settings
from mocl_dist.backbones.execution.memory import is_out_of_memory
from mocl_dist.backbones.loading import load_backbone
from mocl_dist.data.rows import Rows, SplitId, TaskInfo
from mocl_dist.errors import AbandonedError
from mocl_dist.learning.inputs import Examples, inputs_of
from mocl_dist.learning.predicting import Predictions, Predictor, decoder
from mocl_dist.learning.routing import Routing, among_all_labels, favouring, fit_router
from mocl_dist.learning.scoring import Scorer
from mocl_dist.learning.task import Task
from mocl_dist.learning.trainer import Trainer
from mocl_dist.learning.weights import OnDemand, TaskWeights, named, pack, part
from mocl_dist.modules.composition import Composition
from mocl_dist.registry import Registry
from mocl_dist.runs.facts import CheckpointFacts, FitFacts, ScoreFacts, StageFacts
from mocl_dist.runs.jobs import (
    FitJob,
    Job,
    KnownJob,
    RoutedJob,
    RouterSpec,
    RunnerSetup,
    ScoreJob,
    Stage,
    StageJob,
    StageSpec,
    UnlearntJob,
    Watcher,
)
from mocl_dist.store import Record, Store
from mocl_dist.store.entries import UNFINISHED

EMBEDDING_CACHE_BYTES = 2**30
# Its fit is stored with every stage, because methods may read it, and it is an export's default router.
GAUSSIAN = RouterSpec("gaussian")


class JobRunner:
    """Does jobs, one at a time.

    Each job gets its own copy of the cached rows, tensors and configs, because a plugin may edit them in
    place.
    """

    def __init__(self, setup: RunnerSetup, store: Store, find_rows: Callable[[SplitId], Rows]) -> None:
        torch.set_num_threads(setup.threads)
        self.setup, self.store, self.find_rows = setup, store, find_rows
        self.backbone = load_backbone(
            setup.model, setup.device, setup.engine, setup.limit_gib, setup.gpu_share
        )
        self.predictor = Predictor(self.backbone, decoder(setup.model), Registry(setup.plugins))
        self._embeddings: OrderedDict[str, torch.Tensor] = OrderedDict()
        self._files: dict[tuple[str, str], bytes] = {}  # the stages' files, by their identity
        # The memory setting that worked for each shape of stage.
        self._settings: dict[tuple[object, ...], str] = {}

    def run(self, job: Job, watcher: Watcher) -> Record:
        with restoring_torch_settings(self.backbone.device):
            return self._run(job, watcher)

    def _run(self, job: Job, watcher: Watcher) -> Record:
        if record := self.store.find(job.key):  # another sweep may have made it while this job waited
            return record
        self.backbone.between_batches = watcher.check
        if not isinstance(job, StageJob):
            return self._retry_on_oom(job, watcher)
        # The memory setting is remembered for each shape of stage. One large stage then does not slow all
        # later ones, and a similar stage does not run out of memory again.
        config = job.spec.config
        shape = (
            config.task.name,
            config.method,
            config.kind,
            config.size,
            config.batch_size,
            len(job.history),
        )
        self.backbone.use_setting(self._settings.get(shape))
        record = self._retry_on_oom(job, watcher)
        self._settings[shape] = self.backbone.memory_setting
        return record

    def _retry_on_oom(self, job: Job, watcher: Watcher) -> Record:
        while True:
            try:
                if isinstance(job, StageJob):
                    return self._train(job, watcher)
                return self._fit(job) if isinstance(job, FitJob) else self._score(job)
            except RuntimeError as error:  # modules and the optimizer take memory outside the backbone
                if not is_out_of_memory(error):
                    raise
            self.backbone.step_down()

    def _score(self, job: ScoreJob) -> Record:
        started = time.perf_counter()
        if isinstance(job, KnownJob):
            test = self._examples(job.owner.spec.config.task, job.test)
            predictions, facts = self._score_known(job, test)
        elif isinstance(job, RoutedJob):
            test = self._examples(job.stages[job.task].spec.config.task, job.test)
            predictions, facts = self._score_routed(job, test)
        else:
            test = self._examples(job.scored.task, job.test)
            predictions, facts = self._score_unlearnt(job, test)
        file = io.BytesIO()
        columns = {
            "prediction": pa.array(predictions.labels, pa.string()),
            "confidence": pa.array(predictions.confidence, pa.float64()),
            "routed_task": pa.array(predictions.tasks, pa.string()),
        }
        scores = self._scorer(test).row_scores(predictions.labels)
        pq.write_table(
            pa.table(columns | ({} if scores is None else {"score": pa.array(scores, pa.float64())})), file
        )
        facts = facts.model_copy(update={"seconds": time.perf_counter() - started})
        return self.store.put(job.key, "predictions.parquet", file.getvalue(), facts.stored())

    def task_of(self, job: StageJob) -> Task:
        def rows(spec: StageSpec) -> tuple[Examples, Examples]:
            task = spec.config.task
            return self._examples(task, spec.train), self._examples(task, spec.validation)

        keeps_old_data = self.predictor.method_of(job.spec.config).keeps_old_data
        old = [rows(stage.spec) for stage in job.history if keeps_old_data]  # the parent's key covers these
        return Task(self.predictor, deepcopy(job.spec.config), self._load(job.history), *rows(job.spec), old)

    def _train(self, job: StageJob, watcher: Watcher) -> Record:
        spec, unfinished = job.spec, f"{UNFINISHED}/{job.key}"
        self.backbone.take_peak_memory()
        started = saved = time.perf_counter()
        trainer = Trainer(self.task_of(job), self.setup.whole_curves)
        if found := self.store.load(unfinished):
            earlier = CheckpointFacts.of(found[0])
            trainer.resume(found[1], earlier.epochs)
            started -= earlier.seconds
        try:
            while not trainer.done:
                trainer.run_epoch(watcher.step)
                if not trainer.done and time.perf_counter() - saved >= self.setup.checkpoint_seconds:
                    so_far = CheckpointFacts(epochs=trainer.epochs, seconds=time.perf_counter() - started)
                    self.store.replace(
                        unfinished, "training.safetensors", trainer.checkpoint(), so_far.stored()
                    )
                    saved = time.perf_counter()
                watcher.report(trainer.epochs)
            trained = trainer.finish()
        except AbandonedError:
            self.store.remove(unfinished)
            raise
        sizes = trained.weights.sizes()
        facts = StageFacts(
            epochs=trainer.epochs,
            seconds=time.perf_counter() - started,
            config=spec.config,
            parent=job.history[-1].record.key if job.history else None,
            validation=trained.validation,
            best_epoch=trained.best_epoch,
            module_weight=trained.module_weight,
            parameters=sizes["module"],
            sizes=sizes,
            engine=self.setup.engine,
            device=self.setup.device,
            memory_setting=self.backbone.memory_setting,
            peak_memory_bytes=self.backbone.take_peak_memory(),
            statistics=self._fit(FitJob(spec, GAUSSIAN)).key,
        )
        record = self.store.put(job.key, "weights.safetensors", trained.weights.to_bytes(), facts.stored())
        self.store.remove(unfinished)
        return record

    def _score_known(self, job: KnownJob, test: Examples) -> tuple[Predictions, ScoreFacts]:
        lineage = self._load(job.lineage)
        predictions = self.predictor.with_lineage(lineage, test.task, test.inputs)
        weights = self.predictor.method_of(lineage[-1].config).mixing_weights(lineage, test.inputs)
        kept = [stage.config.task.name for stage in lineage if stage.module]
        return predictions, ScoreFacts(
            rows=len(test),
            scores={test.task.metric: self._scorer(test).score(predictions.labels)},
            weights=None if weights is None else dict(zip(kept, weights.mean(0).tolist(), strict=True)),
        )

    def _score_routed(self, job: RoutedJob, test: Examples) -> tuple[Predictions, ScoreFacts]:
        known = pq.read_table(pa.BufferReader(self.store.read(job.known)))
        ready = {job.task: Predictions(*(column.to_numpy() for column in known.columns[:3]))}
        predictions = self._routing(job.router, job).predict(test.inputs, ready, test.task)
        return predictions, self._routed_facts(predictions, test)

    @torch.no_grad()
    def _score_unlearnt(self, job: UnlearntJob, test: Examples) -> tuple[Predictions, ScoreFacts]:
        predictor, inputs, scoring = self.predictor, test.inputs, job.scored.scoring
        if job.classes_of:
            ranks = favouring(test.task, job.classes_of)
            predictions = among_all_labels(predictor, job.classes_of, inputs, Composition(), scoring, ranks)
            return predictions, self._routed_facts(predictions, test)
        if job.router:
            predictions = self._routing(job.router, job).predict_unlearnt(test.task, scoring, inputs)
        else:
            composition = predictor.compose(self._load(job.stages), inputs) if job.stages else Composition()
            predictions = predictor.answer(test.task, inputs, composition, scoring)
        score = self._scorer(test).score(predictions.labels)
        return predictions, ScoreFacts(rows=len(test), scores={test.task.metric: score})

    def _routed_facts(self, predictions: Predictions, test: Examples) -> ScoreFacts:
        return ScoreFacts(
            rows=len(test),
            scores=self._scorer(test).routed_scores(predictions.labels, predictions.tasks == test.task.name),
            routes=Counter(predictions.tasks).most_common(),
        )

    def _routing(self, router: RouterSpec, job: RoutedJob | UnlearntJob) -> Routing:
        fits = [self._fitted(FitJob(stage.spec, router)) for stage in job.stages if router.has_own_fit]
        chosen = self.predictor.registry.router(router.name, **router.params)
        return Routing(self.predictor, chosen, job.traits, self._load(job.stages), fits)

    def _fit(self, job: FitJob) -> Record:
        """Finds or computes what a router keeps of a task. All stages on the same rows share it."""
        if record := self.store.find(job.key):
            return record
        started, router = (
            time.perf_counter(),
            self.predictor.registry.router(job.router.name, **job.router.params),
        )
        tensors = fit_router(router, self._examples(job.spec.config.task, job.spec.train))
        facts = FitFacts(
            seconds=time.perf_counter() - started, parameters=sum(each.numel() for each in tensors.values())
        )
        return self.store.put(
            job.key, "statistics.safetensors", pack(named("statistics", tensors)), facts.stored()
        )

    def _fitted(self, job: FitJob) -> OnDemand:
        return OnDemand(lambda: part("statistics", safetensors.torch.load(self.store.read(self._fit(job)))))

    def _scorer(self, examples: Examples) -> Scorer:
        return Scorer(self.predictor.registry, examples.task, examples.rows)

    def _load(self, stages: Sequence[Stage]) -> list[TaskWeights]:
        """Loads the stages' weights. Only these files stay cached, since the next job mostly needs them."""
        self._files = {
            stage.identity: self._files.get(stage.identity) or self.store.read(stage.record)
            for stage in stages
        }
        return [self._weights_of(stage, self._files[stage.identity]) for stage in stages]

    def _weights_of(self, stage: Stage, file: bytes) -> TaskWeights:
        weights = TaskWeights.from_bytes(deepcopy(stage.spec.config), file, self.backbone.device)
        return replace(weights, statistics=self._fitted(FitJob(stage.spec, GAUSSIAN)))

    def _examples(self, task: TaskInfo, digest: str) -> Examples:
        rows = self.find_rows((task.name, digest))
        own = deepcopy(rows)
        inputs = inputs_of(self.backbone, own.tokens, lambda: self._embeddings_of(rows).clone())
        return Examples(task, own, inputs)

    def _embeddings_of(self, rows: Rows) -> torch.Tensor:
        embeddings = self._embeddings.pop(rows.digest, None)
        if embeddings is None:
            embeddings = self.backbone.embed(rows.tokens)
        self._embeddings[rows.digest] = embeddings
        while sum(each.nbytes for each in self._embeddings.values()) > EMBEDDING_CACHE_BYTES:
            self._embeddings.popitem(last=False)
        return embeddings
