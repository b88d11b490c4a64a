"""The frozen model as a method sees it."""

from torch import Tensor

from mocl_dist.backbones.base import Backbone, Readout
from mocl_dist.backbones.execution.gradients import leaves_under
from mocl_dist.backbones.execution.layout import Layout
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.composition import Composition, changed


class BackboneView:
    """Lets a method run the model but hides its weights, which every method on a worker shares."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self.geometry, self.device, self.new_head = backbone.geometry, backbone.device, backbone.new_head
        self.embed, self.choose, self.generate = backbone.embed, backbone.choose, backbone.generate
        self.activations = backbone.activations
        self.has_given_gradients = False  # whether a backward pass has gone from the model to a module

    def loss(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        """Computes `Backbone.loss`, and records whether its gradient ever reaches a module."""
        return self._noted(
            self._backbone.loss(rows, targets, composition, readout, dropout), composition, readout
        )

    def logits(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        """Computes `Backbone.logits`, and records whether their gradient ever reaches a module."""
        logits = self._backbone.logits(rows, targets, composition, readout, dropout)
        return self._noted(logits, composition, readout)

    def _noted(self, output: Tensor, composition: Composition, readout: Readout) -> Tensor:
        if output.requires_grad and not self.has_given_gradients:
            layout, _ = Layout.flatten(changed(composition, mixing_weights=None))
            _, not_modules = Layout.flatten(composition.mixing_weights, readout.head)
            # A module need not be in the composition's fields: it may be in a closure, for example.
            if any(layout.trainable) or {*leaves_under([output])} - {*leaves_under(not_modules)}:
                output.register_hook(self._note_backward_pass)
        return output

    def _note_backward_pass(self, _: Tensor) -> None:
        self.has_given_gradients = True
