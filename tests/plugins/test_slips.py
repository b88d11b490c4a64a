"""A plugin's mistake is an error, or changes that plugin's results alone."""

import pytest
import torch

from mocl_dist import InputError, Learner, WorkError, load_results, run_sweep
from mocl_dist.learning.trainer import Trainer
from mocl_dist.report.model import Table
from mocl_dist.report.storage import storage
from mocl_dist.results.files import read_manifest
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.store import Folder
from tests.support.commands import mocl, predictions
from tests.support.inline import Inline
from tests.support.tasks import write_sweep

PLUGIN = """
from dataclasses import dataclass

import torch

from mocl_dist.plugin import Composition, Method, Mocl, ModuleKind, Router, register


@register("careless", shares_first_stage=True)
class Careless(Mocl):
    def begin_task(self, task, weights):
        for stage in task.history:
            for tensor in stage.tensors().values():
                tensor.zero_()
            stage.config.module_params["projections"] = ["key"]
        for rows in (task.train, task.validation):
            rows.inputs.embeddings.neg_()
            rows.labels[:] = 0
            rows.inputs.tokens.ids[:] = 5
        for stage in task.history:
            stage.config.module_params.clear()
            stage.head.clear()


@register("careless_router")
class CarelessRouter(Router):
    def pick(self, embeddings, stages):
        embeddings.zero_()
        for stage in stages:
            stage.task_key.neg_()
            stage.statistics["means"].zero_()
        return torch.zeros(len(embeddings), dtype=torch.long)


@register("detached_module")
class DetachedModule(Method):
    def compose(self, kind, lineage, inputs):
        module = {name: tensor.detach() for name, tensor in lineage[-1].module.items()}
        return kind.mix([module], None, lineage[-1].config.size)


@register("detached_loss")
class DetachedLoss(Method):
    def loss(self, task, weights, batch):
        return task.loss(weights, batch).detach()


@register("penalty_alone")
class PenaltyAlone(Method):
    def loss(self, task, weights, batch):
        return task.loss(weights, batch).detach() + weights.module["prefix"].square().sum()


@register("detached_with_penalty")
class DetachedWithPenalty(DetachedModule):
    def loss(self, task, weights, batch):
        return task.loss(weights, batch) + weights.module["prefix"].square().sum()


@register("own_gradients")
class OwnGradients(Method):
    # It trains only its first module, with gradients that it takes itself, as A-GEM does.
    def begin_task(self, task, weights):
        self.frozen = ("prefix",) if task.history else ()

    def loss(self, task, weights, batch):
        if task.history:
            return task.loss(weights, batch)
        (gradient,) = torch.autograd.grad(task.loss(weights, batch), weights.module["prefix"])
        return (gradient * weights.module["prefix"]).sum()


@register("merging")
class Merging(Method):
    def end_task(self, task, weights):
        for tensor in task.backbone.network.parameters():
            tensor.data.zero_()


@register("switching")
class Switching(Method):
    def end_task(self, task, weights):
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64)
        torch.set_autocast_enabled("cpu", True)


@dataclass(frozen=True)
class HalfDetached(Composition):
    def update(self, attention, projection, inputs):
        scale, shift = self.bank
        return inputs * scale.detach() + shift if projection == "value" else None


@register("half_detached")
class HalfDetachedKind(ModuleKind):
    def create(self, geometry, size, generator):
        return {"scale": torch.zeros(geometry.width), "shift": torch.zeros(geometry.width)}

    def mix(self, modules, weights, size):
        return HalfDetached((modules[-1]["scale"], modules[-1]["shift"]))


@register("fixed_scale")
class FixedScale(Method):
    frozen = ("scale",)


@register("in_closure")
class InClosure(Method):
    def compose(self, kind, lineage, inputs):
        class Closure(Composition):
            def update(self, *arguments):
                return plain.update(*arguments)

        plain = super().compose(kind, lineage, inputs)
        return Closure()


@register("hoarding")
class Hoarding(Method):
    def begin_task(self, task, weights):
        weights.extra["gate"] = torch.zeros(100)
        weights.state["memory"] = torch.zeros(50, 20)
"""


@pytest.fixture
def file(bert_folder, tmp_path):
    (tmp_path / "slips.py").write_text(PLUGIN)
    params = {"lr": 0.05, "prefix_length": 4, "epochs": 2}
    return write_sweep(tmp_path, bert_folder, plugins=["./slips.py"], params=params)


def test_edits_in_place_reach_no_other_method_or_router(file, tmp_path):
    run_sweep(file, ["methods=[mocl, sequential]"], out=tmp_path / "alone", workers=0)
    beside = ["methods=[careless, mocl, sequential]", "routers=[careless_router, blend, key, gaussian]"]
    run_sweep(file, beside, out=tmp_path / "beside", workers=0)
    others = [
        row
        for row in predictions(tmp_path / "beside" / "tiny")
        if "careless" not in row["method"] + row["router"]
    ]
    assert others == predictions(tmp_path / "alone" / "tiny")


def test_edits_in_place_leave_an_exports_earlier_tasks_alone(file, tmp_path, capsys):
    run_sweep(file, ["methods=careless", "orders=[animals]"], out=tmp_path, workers=0)
    mocl(capsys, "export", tmp_path / "tiny", tmp_path / "model")
    learner = Learner.load(tmp_path / "model", plugins=[tmp_path / "slips.py"])
    before = learner.predict(["my cat", "the dog"], "animals")
    learner.learn("moods", tmp_path / "moods.csv", text=["text"], label="label").save(tmp_path / "more")
    saved = Learner.load(tmp_path / "more", plugins=[tmp_path / "slips.py"])
    assert saved.predict(["my cat", "the dog"], "animals") == before


@pytest.mark.parametrize(
    ("method", "module", "names"),
    [
        ("detached_module", "prefix", "module.prefix"),
        ("detached_module", "lora", "module.down.query, module.down.value, module.up.query, module.up.value"),
        ("detached_loss", "prefix", "module.prefix"),
        ("penalty_alone", "prefix", "module.prefix"),
        ("detached_with_penalty", "prefix", "module.prefix"),
        ("per_task", "half_detached", "module.scale"),
    ],
)
def test_a_module_without_a_gradient_is_an_error_that_names_it(file, tmp_path, method, module, names):
    overrides = [f"methods={method}", f"params.module={module}", "orders=[moods]"]
    with pytest.raises((InputError, WorkError), match=f"{method}: {names} got no gradient"):
        run_sweep(file, overrides, out=tmp_path, workers=0)
    assert not load_results(tmp_path / "tiny")["scores"]


def test_a_frozen_tensor_needs_no_gradient(file, tmp_path):
    inline = Inline(file, tmp_path, "methods=fixed_scale", "params.module=half_detached", "orders=[moods]")
    (stage,) = inline.task_weights("fixed_scale")
    assert stage.module["shift"].any() and not stage.module["scale"].any()


def test_a_module_that_a_composition_holds_in_a_closure_trains_as_in_a_field(file, tmp_path):
    inline = Inline(file, tmp_path, "methods=[in_closure, per_task]", "params.module=lora", "orders=[moods]")
    (ours,), (plain,) = map(inline.task_weights, ("in_closure", "per_task"))
    torch.testing.assert_close(ours.module, plain.module)


def test_a_method_may_take_its_own_gradients_and_freeze_one_tasks_module(file, tmp_path):
    inline = Inline(file, tmp_path, "methods=own_gradients", "orders=[moods, animals]")
    fresh = [Trainer(inline.task("own_gradients", index)).weights.module["prefix"] for index in range(2)]
    trained = [stage.module["prefix"] for stage in inline.task_weights("own_gradients")]
    assert list(map(torch.equal, fresh, trained)) == [False, True]


def test_a_plugin_reaches_neither_the_backbones_weights_nor_the_next_jobs_switches(file, tmp_path):
    inline = Inline(file, tmp_path, "methods=[merging, switching]", "orders=[moods]")
    with pytest.raises(AttributeError, match="network"):
        inline.result("merging")
    inline.run(inline.job("switching", 0))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    assert torch.get_default_dtype() == torch.float32


def test_stored_parameters_count_all_that_a_run_keeps(file, tmp_path):
    methods = "methods=[hoarding, per_task, mocl, epi, sequential, ewc]"
    run_sweep(file, [methods, "params.epochs=1"], out=tmp_path, workers=0)
    folder = tmp_path / "tiny"
    sweep = NamedSweep(load_results(folder), read_manifest(Folder.at(folder)))
    table = next(block for block in storage([sweep]) if isinstance(block, Table))
    counted = {row[0].partition(",")[0]: row[table.columns.index("Parameters")].value for row in table.rows}
    geometry = Inline(file, tmp_path).runner.backbone.geometry
    width, classes = geometry.width, 3 + 3 + 2
    prefix, heads = geometry.layers * 2 * 4 * width, classes * (width + 1)
    assert counted == {
        "per_task": 3 * prefix + heads,
        "hoarding": 3 * (prefix + 100 + 1000) + heads,
        "mocl": 3 * (prefix + width) + heads,
        "epi": 3 * (prefix + width**2) + heads + classes * (width + 1),
        "sequential": prefix + heads,
        "ewc": 2 * prefix + heads,
    }
