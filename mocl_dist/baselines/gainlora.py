"""GainLoRA: gated integration of low-rank adaptation."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, silu

from mocl_dist.baselines.inflora import InfLora, basis_of, new_directions
from mocl_dist.plugin import Composition, Inputs, Method, ModuleKind, Task, TaskWeights, register

GATE_WIDTH = 100
LAYERS = ("gate.first", "gate.second", "gate.key")  # G_1, G_2 and kᵀ, which read p_0, p_1 and p_2


@register("gainlora")
class GainLora(InfLora):
    """InfLoRA with a gate for each task and row: h = Wx + s Σ g_i B_i A_i x.

    With p_0 the mean of the prompt's word embeddings, p_1 = SiLU(G_1 p_0) and p_2 = SiLU(G_2 p_1), a gate is
    g = abs(2 sigmoid(4 cos(p_2, k)) - 1). Each of its layers has a basis M of the earlier tasks' inputs. The
    key k starts orthogonal to its basis and no step moves a layer along M, so g stays near 0 on those tasks.

    Liang and Li, "Gated Integration of Low-Rank Adaptation for Continual Learning of Language Models", 2025,
    arXiv 2505.15424.
    """

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        words, width = task.train.inputs.word_embeddings, task.backbone.geometry.width
        draws, gate = task.generator("gate"), {}
        for name, shape in zip(LAYERS, [(GATE_WIDTH, words.shape[1]), (width, GATE_WIDTH)], strict=False):
            drawn = (2 * torch.rand(shape, generator=draws) - 1) / shape[1] ** 0.5  # as in `nn.Linear`
            gate[name] = task.history[-1].extra[name].cpu() if task.history else drawn
        bases = {name: basis_of(task, name, each) for name, each in layer_inputs(gate, words).items()}
        features = layer_inputs(gate, words)["gate.key"].double()
        directions, _ = new_directions(features.T @ features, bases["gate.key"], self.params.energy)
        # The sum is over one direction, or over none if the basis leaves no room.
        gate["gate.key"] = directions[:, :1].sum(1)[None].float() * (width / 3) ** 0.5
        weights.extra = {name: each.to(task.backbone.device) for name, each in gate.items()}
        self.start = {name: each.clone() for name, each in weights.extra.items()}
        self.bases = {name: each.float().to(task.backbone.device) for name, each in bases.items()}
        super().begin_task(task, weights)

    def mixing_weights(self, lineage: Sequence[TaskWeights], inputs: Inputs) -> Tensor:
        gates = {name: torch.stack([stage.extra[name] for stage in lineage]) for name in LAYERS}
        features = layer_inputs(gates, inputs.word_embeddings.to(gates["gate.key"].device))["gate.key"]
        cosines = cosine_similarity(features, gates["gate.key"], dim=-1).T
        return (2 * torch.sigmoid(4 * cosines) - 1).abs()

    def compose(self, kind: ModuleKind, lineage: Sequence[TaskWeights], inputs: Inputs) -> Composition:
        return Method.compose(self, kind, lineage, inputs)

    def after_step(self, task: Task, weights: TaskWeights) -> None:
        for name, basis in self.bases.items():
            weights.extra[name] -= (weights.extra[name] - self.start[name]) @ basis @ basis.T

    def end_task(self, task: Task, weights: TaskWeights) -> None:
        super().end_task(task, weights)
        gate = {name: each.detach().cpu() for name, each in weights.extra.items()}
        for name, inputs in layer_inputs(gate, task.train.inputs.word_embeddings).items():
            moments = inputs.double().T @ inputs.double()
            directions, needed = new_directions(moments, basis_of(task, name, inputs), self.params.energy)
            weights.state[name] = directions[:, :needed].float()


def layer_inputs(gate: Mapping[str, Tensor], words: Tensor) -> dict[str, Tensor]:
    """p_0, p_1 and p_2 of each row, by the layer that reads them."""
    hidden = silu(words @ gate["gate.first"].mT)
    return dict(zip(LAYERS, (words, hidden, silu(hidden @ gate["gate.second"].mT)), strict=True))
