"""The frozen backbone alone."""

from dataclasses import replace

from mocl_dist.learning.methods.base import Method
from mocl_dist.registry import register
from mocl_dist.spec.traits import MethodTraits


@register("no_module")
class NoModule(Method):
    """Trains nothing, and answers every task with the frozen backbone. It is the zero-shot baseline.

    It needs a model that answers in tokens, since an encoder has no head until one is trained.
    """

    chained = False

    @property
    def traits(self) -> MethodTraits:
        return replace(super().traits, trains=False)
