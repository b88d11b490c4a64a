"""What users have stored must keep its names. A failure here needs a migration, not a new expectation."""

from dataclasses import replace

import safetensors.torch
import torch

from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.data.rows import TaskInfo
from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.gaussian import class_statistics
from mocl_dist.learning.trainer import Trainer
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.modules.base import Geometry
from mocl_dist.modules.lora import Lora
from mocl_dist.modules.prefix import Prefix
from mocl_dist.runs.jobs import KnownJob, RoutedJob, RouterSpec, Stage, StageJob, StageSpec, model_key
from mocl_dist.spec.traits import MethodTraits
from mocl_dist.store import Record
from tests.support.inline import Inline
from tests.support.tasks import write_sweep

TASK = TaskInfo("mood", ("bad", "good"), ("bad", "good"), ((5, 1), (6, 1)), "accuracy")
CONFIG = TrainConfig(
    TASK, "mocl", seed=0, kind="prefix", size=3, lr=0.05, epochs=40, patience=5, batch_size=8
)


def test_keys_of_format_1():
    spec = StageSpec(
        model_key(ModelId("any", None, "digest", "t5", 128, "fp32", None)), CONFIG, "train", "validation"
    )
    stage = Stage(spec, Record("key", "attempt", "file", "checksum", {}))
    assert [
        StageJob(spec, (stage,)).key,
        KnownJob("test", stage, (stage,)).key,
        RoutedJob("test", 0, RouterSpec("key"), MethodTraits(), (stage,), stage.record).key,
    ] == [
        "1a45216ce4f973ec72bc2cf5a86e6eb2",
        "scores/7e8dede4e46df080366e3f7fdbdd0c7a",
        "scores/921b251851672c8b33a9c9959553a828",
    ]


def test_tensors_of_format_1():
    modules = [kind.create(Geometry(2, 6, 8, 4), 3, torch.Generator()) for kind in (Prefix(), Lora())]
    statistics = class_statistics(torch.eye(8), torch.arange(8) % 2)
    data = TaskWeights(CONFIG, modules[0] | modules[1], torch.ones(8), {}, statistics).to_bytes()
    assert {name: tuple(tensor.shape) for name, tensor in safetensors.torch.load(data).items()} == {
        "module.prefix": (2, 2, 3, 4),
        "module.down.query": (6, 3, 8),
        "module.down.value": (6, 3, 8),
        "module.up.query": (6, 3, 4),
        "module.up.value": (6, 3, 4),
        "key": (8,),
        "statistics.means": (2, 8),
        "statistics.counts": (2,),
        "statistics.scatter": (8, 8),
    }


def test_stacked_lora_tensors_are_split_with_all_that_mirrors_them():
    down, up = torch.randn(6, 2, 3, 8), torch.randn(6, 2, 3, 4)
    stored = {"module.down": down, "module.up": up, "state.my_up_mask": 2 * up, "state.down": torch.ones(5)}
    data = safetensors.torch.save(stored | {"key": torch.ones(8)})
    weights = TaskWeights.from_bytes(replace(CONFIG, kind="lora"), data, torch.device("cpu"))
    assert weights.module.keys() == {"down.query", "down.value", "up.query", "up.value"}
    assert weights.state.keys() == {"my_up.query_mask", "my_up.value_mask", "down"}
    assert torch.equal(weights.module["down.value"], down[:, 1])
    assert torch.equal(weights.state["my_up.query_mask"], 2 * up[:, 0])
    of_a_plugin = TaskWeights.from_bytes(replace(CONFIG, kind="adapter"), data, torch.device("cpu"))
    assert of_a_plugin.module.keys() == {"down", "up"}


def test_a_stacked_checkpoint_resumes_as_todays_does(bert_folder, tmp_path):
    file = write_sweep(tmp_path, bert_folder, methods=["ewc"], params={"module": "lora", "epochs": 3})
    inline = Inline(file, tmp_path)
    undisturbed, resumed = (Trainer(inline.task("ewc", 1)) for _ in range(2))
    undisturbed.run_epoch()
    today, stacked = safetensors.torch.load(undisturbed.checkpoint()), {}
    for name, tensor in today.items():
        if ".query" in name and not name.endswith(".step"):
            tensor = torch.stack([tensor, today[name.replace(".query", ".value")]], 1)
        if ".value" not in name and name != "difficulty":
            stacked[name.replace(".query", "")] = tensor
    resumed.resume(safetensors.torch.save(stacked), undisturbed.epochs)
    assert [resumed.run_epoch().loss for _ in range(2)] == [undisturbed.run_epoch().loss for _ in range(2)]
