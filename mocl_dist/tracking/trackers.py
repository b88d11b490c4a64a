"""The three trackers. Each imports its client late, and leaves the address and credentials to it."""

import os
import re
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mocl_dist.store import Folder
from mocl_dist.store.folder import without_credentials
from mocl_dist.tracking.points import Point

PROJECT = "mocl_dist"
FINISH_SECONDS = 20


@dataclass(frozen=True)
class TrackedSweep:
    name: str
    folder: Folder  # where tracking keeps its files
    fields: dict[str, Any]  # the fields of the sweep file

    @property
    def settings(self) -> dict[str, Any]:
        """The sweep's settings by dotted name, for comparing runs. Credentials are removed from URIs."""

        def flat(path: str, value: Any) -> dict[str, Any]:
            if not isinstance(value, dict):
                return {path: safe(value)}
            every = (flat(f"{path}.{name}".lstrip("."), each) for name, each in value.items())
            return {name: leaf for each in every for name, leaf in each.items()}

        def safe(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(safe, value))
            return without_credentials(value) if isinstance(value, str) else value

        return flat("", {name: value for name, value in self.fields.items() if name != "published"})


class Tracker(Protocol):
    run: str | None  # the tracker's own id for the sweep, under which a resumed sweep continues

    def send(self, points: Sequence[Point]) -> None: ...

    def close(self, state: str) -> None: ...


class TensorBoard:
    """Writes a folder for each series, so that the stages' curves share a chart."""

    def __init__(self, sweep: TrackedSweep, run: str | None) -> None:
        self.folder, self.run = sweep.folder.child("tensorboard"), run

    def send(self, points: Sequence[Point]) -> None:
        # `SummaryWriter` would take a thread for each series, and reach a bucket through another client.
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        records: dict[str, bytes] = defaultdict(bytes)
        for point in points:
            event, kind = Event(wall_time=time.time(), step=point.step), point.series.partition("/")[0]
            for name, value in point.values.items():
                event.summary.value.add(tag=f"{kind}/{name}", simple_value=value)
            data = event.SerializeToString()
            for part in (struct.pack("<Q", len(data)), data):
                records[point.series] += part + struct.pack("<I", masked_crc32c(part))
        for series, data in records.items():
            self.folder.append(f"{series}/events.out.tfevents.{PROJECT}", data)

    def close(self, state: str) -> None:
        pass


class MLflow:
    def __init__(self, sweep: TrackedSweep, run: str | None) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # or it reports its use to its makers
        from mlflow import MlflowClient

        self.client = MlflowClient()
        self.run: Any = run if run and self._reopened(run) else self._create_run(sweep)

    def _reopened(self, run: str) -> bool:
        """Reopens a run. Returns False if it was deleted, or if this is another server."""
        from mlflow.exceptions import MlflowException

        try:
            if self.client.get_run(run).info.lifecycle_stage != "active":
                return False
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False
        self.client.update_run(run, status="RUNNING")
        return True

    def _create_run(self, sweep: TrackedSweep) -> str:
        from mlflow.entities import Param

        name = os.getenv("MLFLOW_EXPERIMENT_NAME", PROJECT)
        found = self.client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else self.client.create_experiment(name)
        tags = {"folder": str(sweep.folder.parent)}
        run = self.client.create_run(experiment, tags=tags, run_name=sweep.name).info.run_id
        # MLflow refuses other characters in a name, and longer texts.
        params = {
            re.sub(r"[^\w.-]", "_", name)[-250:]: str(each)[:500] for name, each in sweep.settings.items()
        }
        self.client.log_batch(run, params=[Param(*each) for each in params.items()], synchronous=True)
        return run

    def send(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(f"{point.series}/{name}", value, now, point.step)
            for point in points
            for name, value in point.values.items()
        ]
        self.client.log_batch(self.run, metrics, synchronous=True)

    def close(self, state: str) -> None:
        self.client.set_terminated(self.run, "KILLED" if state == "interrupted" else state.upper())


class WeightsAndBiases:
    def __init__(self, sweep: TrackedSweep, run: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # or it reports its use to its makers
        import wandb

        # `init` would prompt for a key, under the progress line.
        if wandb.setup().settings.mode == "online" and not wandb.login(prompt=False, verify=False):
            raise PermissionError("no API key; run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline")
        try:
            self.client = self._open(sweep, run)
        except wandb.errors.UsageError:
            if run is None:
                raise
            self.client = self._open(sweep, None)  # that run was deleted, or this is another project
        self.run: str | None = self.client.id
        self.client.define_metric("stages/*", step_metric="epoch")
        self.client.define_metric("trials/*", step_metric="trial")

    @staticmethod
    def _open(sweep: TrackedSweep, run: str | None) -> Any:
        import wandb

        return wandb.init(
            project=os.getenv("WANDB_PROJECT", PROJECT),
            name=sweep.name,
            id=run,
            # "allow" would make a missing run anew, and the server never takes a deleted run's id again.
            resume="must" if run else "allow",
            reinit="create_new",  # a run of the calling program's own is left alone
            config=sweep.settings,
            # It would also upload the terminal and the command line, where a URI may hold credentials.
            settings=wandb.Settings(
                console="off",
                silent=True,
                x_disable_meta=True,
                x_disable_stats=True,
                finish_timeout=FINISH_SECONDS,
            ),
        )

    def send(self, points: Sequence[Point]) -> None:
        for point in points:
            axis = {"stages": "epoch", "trials": "trial"}.get(point.series.partition("/")[0])
            values = {f"{point.series}/{name}": value for name, value in point.values.items()}
            self.client.log(values | ({axis: point.step} if axis else {}))

    def close(self, state: str) -> None:
        self.client.finish(exit_code=int(state != "finished"))


TRACKERS: dict[str, Callable[[TrackedSweep, str | None], Tracker]] = {
    "tensorboard": TensorBoard,
    "mlflow": MLflow,
    "wandb": WeightsAndBiases,
}
