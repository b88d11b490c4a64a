"""A method can change the gradients before a step, and the weights after it."""

import torch

from mocl_dist.learning.trainer import Trainer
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
