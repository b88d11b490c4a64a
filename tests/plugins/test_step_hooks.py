"""A method can change the gradients before a step, and the weights after it."""

import torch

from mocl_dist.learning.trainer import Trainer
from tests.plugins.test_sweeps import blocks
from tests.support.inline import Inline
from tests.support.tasks import write_sweep

PLUGIN = """
from mocl_dist.plugin import Method, register

@register("constrained")
class Constrained(Method):
    def before_step(self, task, weights):
        weights.module["prefix"].grad[:, :, 0] = 0

    def after_step(self, task, weights):
        weights.module["prefix"][:, :, 1].clamp_(max=0.5)
"""


def test_a_masked_gradient_moves_nothing_and_a_constraint_holds(bert_folder, tmp_path):
    (tmp_path / "constrained.py").write_text(PLUGIN)
    file = write_sweep(tmp_path, bert_folder, plugins=["./constrained.py"], methods=["constrained"])
    trainer = Trainer(Inline(file, tmp_path).task("constrained", 0))
    prefix = trainer.weights.module["prefix"]
    start = prefix.detach().clone()
    trainer.run_epoch()
    assert [torch.equal(prefix[:, :, n], start[:, :, n]) for n in range(4)] == [True, False, False, False]
    assert prefix[:, :, 1].max() == 0.5 < prefix[:, :, 2].max()


def test_the_guides_example_keeps_the_last_tasks_mean_input_out_of_its_gradients(bert_folder, tmp_path):
    (tmp_path / "careful.py").write_text(next(each for each in blocks("python") if "class Careful" in each))
    params = {"module": "lora", "lr": 0.01, "epochs": 1}
    file = write_sweep(tmp_path, bert_folder, plugins=["./careful.py"], methods=["careful"], params=params)
    trainer = Trainer(Inline(file, tmp_path).task("careful", 1))
    task, weights = trainer.task, trainer.weights
    task.method.loss(task, weights, task.train).backward()
    gradient, direction = weights.module["down.value"].grad[1], task.history[0].state["value.1"]
    before = (gradient @ direction).norm()
    task.method.before_step(task, weights)
    assert (gradient @ direction).norm() < 1e-4 * before and gradient.any()
