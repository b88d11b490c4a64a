import pytest

from mocl_dist.errors import InputError
from mocl_dist.pool.hardware import Cluster, worker_resources
from mocl_dist.spec.workers import WorkersSpec

HEAD = {"memory": 8e9}
A100 = {"CPU": 48, "GPU": 4, "accelerator_type:A100": 1, "memory": 3e11}
V100 = {"CPU": 16, "GPU": 2, "accelerator_type:V100": 1, "memory": 1e11}


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MOCL_DIST_WORKERS", "MOCL_DIST_DEVICE"):
        monkeypatch.delenv(name, raising=False)


def with_resources(nodes, growth="never", workers=None, model_bytes=2e8, **spec):
    return worker_resources(Cluster(nodes, growth), WorkersSpec(**spec), workers, model_bytes)


def test_there_is_a_worker_for_each_gpu_or_share_of_one():
    whole, shared = with_resources([HEAD, A100, A100]), with_resources([HEAD, A100], gpu_share=0.4)
    assert (whole.device, whole.workers, whole.bf16, whole.actor_options()["num_gpus"]) == (
        "cuda",
        8,
        True,
        1,
    )
    assert (shared.workers, shared.actor_options()["num_gpus"]) == (8, 0.4)


def test_bf16_needs_every_card_that_may_be_used_to_have_it():
    assert not with_resources([A100, V100]).bf16
    chosen = with_resources([A100, V100], accelerator_type="A100")
    assert (chosen.bf16, chosen.workers, chosen.actor_options()["accelerator_type"]) == (True, 4, "A100")


@pytest.mark.parametrize(
    ("cores", "memory", "model_bytes", "asked", "workers", "threads"),
    [
        (2, 16e9, 2e8, None, 2, 1),
        (8, 16e9, 2e8, None, 4, 2),
        (8, 11e9, 3e9, None, 1, 8),
        (2, 16e9, 2e8, 1, 1, 2),
        (2, 16e9, 2e8, 3, 3, 1),
    ],
)
def test_cpu_workers_share_the_cores_and_fit_the_memory(cores, memory, model_bytes, asked, workers, threads):
    resources = with_resources([{"CPU": cores, "memory": memory}], workers=asked, model_bytes=model_bytes)
    assert (resources.device, resources.workers, resources.threads, resources.bf16) == (
        "cpu",
        workers,
        threads,
        False,
    )
    assert resources.request["CPU"] * workers <= cores


def test_the_drivers_thread_count_is_the_workers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert with_resources([{"CPU": 2, "memory": 16e9}]).threads == 3
    assert with_resources([{"CPU": 12, "memory": 64e9}]).workers == 4


@pytest.mark.parametrize("growth", ["by hand", "autoscaled"])
@pytest.mark.parametrize("head", [HEAD, HEAD | {"CPU": 4}])
def test_a_cluster_that_may_grow_waits_for_the_gpus_that_were_asked_for(growth, head, monkeypatch, caplog):
    by_field = with_resources([head], growth, workers=16, device="cuda")
    monkeypatch.setenv("MOCL_DIST_WORKERS", "16")
    monkeypatch.setenv("MOCL_DIST_DEVICE", "cuda")
    assert with_resources([head], growth) == by_field
    assert (by_field.device, by_field.workers, by_field.bf16) == ("cuda", 16, True)
    assert "will wait for nodes to join, for 16 workers" in caplog.text


@pytest.mark.parametrize(("head", "growth"), [(HEAD, "by hand"), (HEAD | {"CPU": 4}, "autoscaled")])
def test_a_cluster_that_scales_from_zero_gets_cpu_workers_only_when_asked(head, growth, monkeypatch):
    monkeypatch.setenv("MOCL_DIST_WORKERS", "2")
    with pytest.raises(InputError, match="to cuda or cpu, and the sweep waits"):
        with_resources([head], growth)
    assert with_resources([head], growth, device="cpu").device == "cpu"
    assert with_resources([head, A100], growth).device == "cuda"


def test_a_cluster_of_cpus_that_was_started_by_hand_needs_no_asking():
    assert with_resources([HEAD | {"CPU": 4}], "by hand").device == "cpu"


@pytest.mark.parametrize(
    ("nodes", "spec"),
    [([{"CPU": 2}], {"device": "cuda"}), ([HEAD], {}), ([V100], {"accelerator_type": "A100"})],
)
def test_a_request_that_this_machine_cannot_meet_is_refused(nodes, spec):
    with pytest.raises(InputError, match="no node offers that"):
        with_resources(nodes, **spec)


@pytest.mark.parametrize("card", ["M1", "M3-Pro", "AMD-Instinct-MI300X-OAM", "Intel-GPU-Max-1550", "MXC500"])
def test_another_makers_gpu_is_used_only_when_asked_for(card, caplog):
    node = {"CPU": 8, "GPU": 1, f"accelerator_type:{card}": 1, "memory": 16e9}
    with caplog.at_level("INFO", "mocl_dist"):
        chosen = with_resources([node], "by hand")
    assert (chosen.device, chosen.bf16, chosen.actor_options()["num_gpus"]) == ("cpu", False, 0)
    assert "the workers use the CPU" in caplog.text
    assert with_resources([node], "by hand", device="cuda").device == "cuda"


@pytest.mark.parametrize("card", ["M60", "T4", "GeForce-RTX-5090", "GeForce-MX450", "RTX-PRO-6000"])
def test_nvidias_gpus_are_used(card):
    assert with_resources([{"CPU": 8, "GPU": 1, f"accelerator_type:{card}": 1}], "by hand").device == "cuda"


def test_on_this_machine_the_driver_decides_whatever_ray_calls_the_gpu():
    unnamed = Cluster([{"CPU": 8, "GPU": 1, "memory": 16e9}], local_gpus=0)
    assert worker_resources(unnamed, WorkersSpec(), None, 2e8).device == "cpu"
