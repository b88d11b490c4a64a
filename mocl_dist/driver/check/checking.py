"""The check's steps, top to bottom."""

import secrets
import socket
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from mocl_dist.driver.check.probe import Failure, NodeFacts, Probe, installed_versions
from mocl_dist.driver.check.timing import Timing, take_sample
from mocl_dist.driver.console import duration
from mocl_dist.driver.output.paths import store_in
from mocl_dist.driver.planning.dry_run import describe_variants, describe_workload
from mocl_dist.driver.planning.estimate import TimeEstimate, TimeRange, estimate
from mocl_dist.driver.planning.width import describe_width, time_in_all
from mocl_dist.driver.planning.workload import Workload, find_workload
from mocl_dist.driver.steps.preparing import Prepared
from mocl_dist.errors import InputError, StorageError, WorkError
from mocl_dist.pool.connection import connected
from mocl_dist.pool.context import SharedFile
from mocl_dist.pool.hardware import Cluster, WorkerResources
from mocl_dist.store import Folder


class Node(Protocol):
    name: str

    def start(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Calls a method of the node's `Probe`.

        It returns a function that waits for the result, or raises WorkError.
        """


@dataclass
class ThisProcess:
    name: str
    probe: Probe

    def start(self, method: str, *arguments: Any) -> Callable[[], Any]:
        return partial(getattr(self.probe, method), *arguments)


def check_sweep(variants: Sequence[Prepared], out: Folder, workers: int | None) -> Iterator[str]:
    """Checks a sweep, and yields each line once it is known. Raises WorkError at the end on any failure."""
    failures: list[str] = []
    timed: dict[tuple[Any, ...], list[Timing]] = {}
    workloads: list[Workload] = []
    times: list[TimeEstimate | None] = []
    placed: list[tuple[Prepared, WorkerResources]] = []
    with _shared_file_in(out) as shared_file, nullcontext() if workers == 0 else connected():
        for variant in variants:
            if workers == 0:
                prepared, resources = variant.in_this_process()
            else:
                prepared, resources = variant.with_resources(Cluster.of_ray(), workers)
            placed.append((prepared, resources))
            yield prepared.describe(resources)
            # Rates are per token, so variants that differ only in their rows or settings share them.
            kinds = {spec.config.kind for run in prepared.plan.given_runs() for spec in run.chain.specs}
            alike = (prepared.runner_setup(resources), *prepared.spec.methods, *sorted(kinds))
            if alike not in timed:
                timed[alike] = yield from _try_nodes(prepared, resources, shared_file, failures)
            folder = out.child(prepared.spec.name)
            workloads.append(find_workload(prepared, folder, store_in(out), resources.workers, workloads))
            yield from describe_workload(workloads[-1])
            times.append(_estimate(workloads[-1], timed[alike], resources))
            if times[-1] and workloads[-1].jobs:
                yield _describe_time(times[-1], resources.device)
    if variants[0].axes:
        yield describe_variants(workloads)
        if all(times):
            yield "in all, " + _describe_time(
                time_in_all(list(filter(None, times)), placed), resources.device
            )
    yield from describe_width(workloads, placed)
    if failures:
        raise WorkError("\n".join(["the check failed", *dict.fromkeys(failures)]))
    yield "the check passed"


def _try_nodes(
    prepared: Prepared, resources: WorkerResources, shared_file: SharedFile, failures: list[str]
) -> Generator[str, None, list[Timing]]:
    probe = Probe(prepared.runner_setup(resources), installed_versions(), shared_file)
    yield "versions: " + ", ".join(" ".join(each) for each in probe.versions.items())
    with ExitStack() as stack:
        nodes: Sequence[Node] = [ThisProcess(socket.gethostname(), probe)]
        if resources.request:
            from mocl_dist.driver.check.nodes import probing

            nodes = stack.enter_context(probing(probe, resources))

        kinds: dict[str, Node] = {}  # for each kind of device, the first working node that has it
        for node, facts in _ask(nodes, failures, "inspect"):
            yield f"node {node.name}: {_describe_node(facts)}"
            failures += [f"{node.name}: {failure}" for failure in facts.failures]
            if facts.device and not facts.failures:
                kinds.setdefault(facts.device, node)

        sample, timings = take_sample(prepared.plan.given_runs(), prepared.splits, resources.device), []
        for node, timing in _ask(list(kinds.values()), failures, "time", sample):
            if isinstance(timing, Failure):
                failures.append(f"{node.name}: {timing}")
            else:
                timings.append(timing)
                yield from _describe_timing(node.name, timing)
    return timings


@contextmanager
def _shared_file_in(out: Folder) -> Iterator[SharedFile]:
    token = secrets.token_hex(8)
    name = f".check-{token}"
    try:
        out.write(name, token.encode())
    except StorageError as error:
        raise InputError(f"--out: {error}") from None
    try:
        yield SharedFile(out, name, token)
    finally:
        out.remove(name)


def _ask(
    nodes: Sequence[Node], failures: list[str], method: str, *arguments: Any
) -> Iterator[tuple[Node, Any]]:
    for node, wait in [(node, node.start(method, *arguments)) for node in nodes]:
        try:
            yield node, wait()
        except WorkError as error:
            failures.append(f"{node.name}: {error}")


def _describe_node(facts: NodeFacts) -> str:
    if facts.failures:
        return "FAILED (" + ", ".join(failure.subject for failure in facts.failures) + ")"
    if not facts.device:
        return "versions and store are fine; it takes no worker"
    driver = f", driver {facts.driver}" if facts.driver else ""
    return f"versions, store and model are fine; {facts.device}{driver}"


def _describe_timing(node: str, timing: Timing) -> Iterator[str]:
    scores = timing.scoring.rows / timing.scoring.seconds
    if not timing.stages:
        loading = duration(timing.loading_seconds)
        yield f"speed on {node}: scores {scores:,.1f} rows a second; loads in {loading}"
        return
    trains = timing.training.rows / timing.training.seconds
    yield (
        f"speed on {node}: trains {trains:,.1f} rows a second and scores {scores:,.1f}, over {timing.stages} "
        f"small stages; loads in {duration(timing.loading_seconds)}; peak memory "
        f"{timing.peak_memory_bytes / 2**30:.1f} GiB ({', '.join(dict.fromkeys(timing.memory_settings))})"
    )
    if timing.graph_check:
        verdict = f"OFF, so the sweep runs correctly but more slowly: {timing.graph_check}"
    elif timing.graph_check is None:
        verdict = "none with this device and memory setting, so every step is the plain one"
    else:
        verdict = "a replayed CUDA graph equals the plain step"
    yield f"fast path on {node}: {verdict}"


def _estimate(workload: Workload, timings: list[Timing], resources: WorkerResources) -> TimeEstimate | None:
    if not timings:
        return None
    # The probe had its card to itself. Workers that share one may overlap fully, or not at all.
    share = workload.prepared.spec.workers.gpu_share if resources.device == "cuda" else 1
    rates = [timing.rates.times(factor) for timing in timings for factor in (1, 1 / share)]
    time = estimate(workload, rates, resources.workers)
    return replace(time, device=TimeRange(time.device.low * share, time.device.high * share))


def _describe_time(time: TimeEstimate, device: str) -> str:
    hours = f"{time.device.low / 3600:,.2f} to {time.device.high / 3600:,.2f}"
    unit = "GPU" if device == "cuda" else "worker"
    return f"time: {time.wall} once the workers have started; {hours} {unit} hours"
