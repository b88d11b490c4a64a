"""IncLoRA: incremental LoRA."""

from collections.abc import Sequence

from mocl_dist.plugin import Composition, Inputs, Method, ModuleKind, TaskWeights, register


@register("inc_lora", shares_first_stage=True)
class IncLora(Method):
    """Trains a new LoRA pair for each task, and adds it to the frozen earlier ones: h = Wx + s Σ B_i A_i x.

    This is a baseline of the O-LoRA paper (Wang et al., 2023, arXiv 2310.14152).
    """

    forgets = True
    modules = ("lora",)

    def compose(self, kind: ModuleKind, lineage: Sequence[TaskWeights], inputs: Inputs) -> Composition:
        return kind.concatenate([stage.module for stage in lineage])
