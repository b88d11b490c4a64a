"""The hub's real client, against a hub on loopback."""

import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http
from safetensors.torch import load_file, save_file

from mocl_dist.backbones.loading import load_backbone
from mocl_dist.backbones.sources.identity import fetch_files, load_tokenizer
from mocl_dist.commands.fetch import fetch
from mocl_dist.errors import InputError
from tests.backbones.sources.test_identity import identity, rewrite
from tests.support.hub import COMMIT, Hub

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


@pytest.fixture
def folder(tiny, tmp_path):
    return Path(shutil.copytree(tiny("bert").model, tmp_path / "bert"))


@pytest.fixture
def move_to_node(tmp_path, monkeypatch):
    return lambda name: monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / name))


@pytest.fixture
def hub(folder, move_to_node, monkeypatch):
    hub = Hub()
    hub.models["org/bert"], hub.waits = folder, []
    settings = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=hub.waits.append))
    move_to_node("head")
    yield hub
    hub.close()
    assert all("/resolve/" in path for _, path in hub.requests)  # never its API


def shard(folder):
    weights = load_file(folder / "model.safetensors")
    places = {name: SHARDS[number % 2] for number, name in enumerate(weights)}
    for file in SHARDS:
        save_file({name: each for name, each in weights.items() if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("plain", [False, True])
def test_the_hub_a_mirror_the_cache_and_a_copy_have_one_digest(hub, folder, monkeypatch, sharded, plain):
    if sharded:
        shard(folder)
    hub.plain = plain
    online = identity("org/bert")
    lines = "".join(
        f"{path.name} {hashlib.sha256(path.read_bytes()).hexdigest()}\n" for path in sorted(folder.iterdir())
    )
    assert online.digest == identity(folder).digest == hashlib.sha256(lines.encode()).hexdigest()
    assert online.revision == COMMIT
    load_backbone(online, "cpu")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert identity("org/bert") == online
    assert load_backbone(online, "cpu").geometry.layers == 2


def test_weights_on_the_hub_are_checked_without_downloading_them(hub, folder, tmp_path):
    identity("org/bert")
    rewrite(folder, lambda weights: weights.pop("embeddings.LayerNorm.bias"))
    with pytest.raises(InputError, match="lacks 1 weights"):
        identity("org/bert")
    assert not [*(tmp_path / "head").rglob("*.safetensors")]


@pytest.mark.parametrize("plain", [False, True])
def test_a_worker_downloads_what_its_node_lacks_and_then_asks_nothing(hub, move_to_node, plain):
    hub.plain = plain
    model = identity("org/bert")
    move_to_node("worker")
    hub.requests.clear()
    load_backbone(model, "cpu")
    assert all(COMMIT in path for _, path in hub.requests)
    hub.requests.clear()
    load_backbone(model, "cpu")
    load_tokenizer(model)
    assert hub.requests == []


@pytest.mark.parametrize("fault", [(429, {}), (503, {}), (404, {}), "hang"])
def test_a_cached_model_costs_a_failing_hub_one_request_and_no_wait(hub, monkeypatch, caplog, fault):
    model = identity("org/bert")
    fetch_files(model)
    hub.requests.clear()
    hub.fault = lambda path: fault
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2 if fault == "hang" else 30)
    assert identity("org/bert") == model
    assert (len(hub.requests), hub.waits) == (1, [])
    assert 'Using "org/bert" as it is cached' in caplog.text


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer_config.json"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((429, {}), r"limiting requests \(429\)"),
        ((503, {}), r"failing \(503\)"),
        ((403, {"X-Error-Code": "GatedRepo"}), "gated; ask for access at .*/org/bert, then .* HF_TOKEN"),
    ],
)
def test_a_file_that_the_hub_withholds_is_not_taken_for_an_absent_one(hub, name, fault, cause):
    hub.fault = lambda path: fault if path.endswith("/" + name) else None
    with pytest.raises(InputError, match=cause):
        identity("org/bert")


def test_a_passing_fault_is_retried(hub, folder):
    faults = [(429, {}), (503, {})]
    hub.fault = lambda path: faults.pop() if faults and path.endswith(".safetensors") else None
    assert identity("org/bert").digest == identity(folder).digest


def test_what_the_hub_lacks_is_named(hub, folder):
    with pytest.raises(InputError, match="no such model"):
        identity("org/other")
    with pytest.raises(InputError, match="no such revision"):
        identity("org/bert", revision="v2")
    shard(folder)
    (folder / SHARDS[1]).unlink()
    for model in ("org/bert", folder):
        with pytest.raises(InputError, match=f"lacks 1 of its 2 files of weights, such as {SHARDS[1]}"):
            identity(model)


def test_offline_what_the_cache_lacks_is_named(hub, monkeypatch):
    identity("org/bert")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"cache lacks model\.safetensors .* run `mocl-dist fetch`"):
        identity("org/bert")
    with pytest.raises(InputError, match=r'"org/other" is not a folder, nor cached, .* `mocl-dist fetch`'):
        identity("org/other")


def test_fetch_leaves_the_model_ready_for_offline_nodes_and_loads_the_hubs_data(hub, tmp_path, monkeypatch):
    rows = datasets.Dataset.from_dict({"text": [f"row {n}" for n in range(40)], "label": ["a", "b"] * 20})
    loaded = []
    monkeypatch.setattr(
        datasets,
        "load_dataset",
        lambda name, *_, **__: loaded.append(name) or datasets.DatasetDict(train=rows),
    )
    (sweep := tmp_path / "sweep.yaml").write_text("tasks: {news: {hub: org/news}}")
    fetch(str(sweep), ["backbone.model=org/bert"])
    assert loaded == ["org/news"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_backbone(identity("org/bert"), "cpu").geometry.layers == 2
