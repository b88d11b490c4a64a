"""The frozen model as a method sees it."""

from dataclasses import replace

from torch import Tensor

from mocl_dist.backbones.base import Backbone, Readout
from mocl_dist.backbones.execution.gradients import Layout
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.composition import Composition


class BackboneView:
    """Lets a method run the model but hides its weights, which every method on a worker shares."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self.geometry, self.device, self.new_head = backbone.geometry, backbone.device, backbone.new_head
        self.embed, self.choose, self.generate = backbone.embed, backbone.choose, backbone.generate
        self.has_given_gradients = False  # whether a backward pass has gone from its loss to a module

    def loss(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        """Computes `Backbone.loss`, and records whether its gradient ever reaches a module."""
        loss = self._backbone.loss(rows, targets, composition, readout, dropout)
        if loss.requires_grad and not self.has_given_gradients:
            layout, _ = Layout.flatten(replace(composition, mixing_weights=None))
            if any(layout.trainable):
                loss.register_hook(self._note_backward_pass)
        return loss

    def _note_backward_pass(self, _: Tensor) -> None:
        self.has_given_gradients = True
