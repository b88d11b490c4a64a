"""Each task has its own module, and sees no other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mocl_dist.learning.methods.base import Method

if TYPE_CHECKING:
    from mocl_dist.learning.inputs import Inputs
    from mocl_dist.learning.learnt import Learnt
    from mocl_dist.modules.base import Adapter, ModuleKind


class PerTask(Method):
    chained = False

    def combine(self, kind: ModuleKind, lineage: Sequence[Learnt], inputs: Inputs) -> Adapter:
        return kind.mix([lineage[-1].module], None, lineage[-1].recipe.size)
