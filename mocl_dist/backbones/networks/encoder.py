"""BERT, RoBERTa and XLM-R, over Transformers' weights, with a linear head for each task."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mocl_dist.backbones.base import Head, Readout
from mocl_dist.backbones.networks.attention import SelfAttention, StackInputs, padding_bias
from mocl_dist.backbones.networks.batching import Batch, Packing
from mocl_dist.backbones.networks.kernels import dropout
from mocl_dist.backbones.networks.network import Chooser, Network, activation, best_class, frozen, masked_mean
from mocl_dist.backbones.networks.products import linear
from mocl_dist.backbones.sources.native import first_position
from mocl_dist.modules.base import Geometry
from mocl_dist.modules.composition import Composition


class Linear(nn.Module):
    def __init__(self, *sources: Any) -> None:
        super().__init__()
        self.weight = frozen(*(source.weight for source in sources))
        self.bias = frozen(*(source.bias for source in sources))

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class Embeddings(nn.Module):
    def __init__(self, source: Any, config: Any) -> None:
        super().__init__()
        self.words = nn.Embedding.from_pretrained(frozen(source.word_embeddings.weight))
        positions = source.position_embeddings.weight[first_position(config.to_dict()) :]
        # all tokens are in segment 0
        self.positions = frozen(positions + source.token_type_embeddings.weight[0])
        self.norm = source.LayerNorm.requires_grad_(False)

    def forward(self, ids: Tensor) -> Tensor:
        # Padding may round a batch's length up past the last position.
        positions = torch.arange(ids.shape[1], device=ids.device).clamp_(max=len(self.positions) - 1)
        return self.norm(self.words(ids) + F.embedding(positions, self.positions))


class BertLayer(nn.Module):
    def __init__(self, source: Any, config: Any, number: int) -> None:
        super().__init__()
        self.number, self.dropout = number, config.hidden_dropout_prob
        attention = source.attention.self
        self.project = Linear(attention.query, attention.key, attention.value)
        self.attend = SelfAttention(
            number, config.num_attention_heads, None, config.attention_probs_dropout_prob
        )
        self.merge = Linear(source.attention.output.dense)
        self.attention_norm = source.attention.output.LayerNorm.requires_grad_(False)
        self.wi, self.wo = Linear(source.intermediate.dense), Linear(source.output.dense)
        self.activation = activation(config.hidden_act)
        self.output_norm = source.output.LayerNorm.requires_grad_(False)

    def forward(self, hidden: Tensor, stack: StackInputs) -> Tensor:
        heads = self.attend(hidden, self.project(hidden), stack, stack.prefix(self.number))
        attended = stack.adapted(self.merge(heads), self.number, "output", heads)
        hidden = self.attention_norm(hidden + dropout(attended, self.dropout, self.training))
        expanded = self.activation(stack.fed(self.wi(hidden), self.number, "feed_forward_in", hidden))
        fed = stack.fed(self.wo(expanded), self.number, "feed_forward_out", expanded)
        return self.output_norm(hidden + dropout(fed, self.dropout, self.training))


class Classifier(Network):
    """An encoder whose pooled output goes through a linear head."""

    pooling: str
    pooler: nn.Module | None
    dropout: float

    @abstractmethod
    def encode(
        self, ids: Tensor, mask: Tensor, composition: Composition, packing: Packing | None = None
    ) -> Tensor: ...

    def class_logits(self, hidden: Tensor, mask: Tensor, head: Head) -> Tensor:
        pooled = masked_mean(hidden, mask) if self.pooling == "mean" else hidden[:, 0]
        if self.pooler is not None:
            pooled = self.pooler(pooled).tanh()
        return F.linear(dropout(pooled.float(), self.dropout, self.training), head["weight"], head["bias"])

    def new_head(self, classes: int, generator: torch.Generator) -> Head:
        weight = 0.02 * torch.randn(
            classes, self.geometry.width, generator=generator
        )  # BERT's own initialisation
        return {"weight": weight, "bias": torch.zeros(classes)}

    def logits(self, batch: Batch, composition: Composition, head: Head) -> Tensor:
        hidden = self.encode(batch.ids, batch.mask, composition, batch.packing)
        return self.class_logits(hidden, batch.mask, head)

    def chooser(self, readout: Readout, device: torch.device, likelihood: bool) -> Chooser:
        def choose(ids: Tensor, mask: Tensor, composition: Composition) -> tuple[Tensor, Tensor]:
            return best_class(self.class_logits(self.encode(ids, mask, composition), mask, readout.head))

        return choose


class Encoder(Classifier):
    packs = capturable = True

    def __init__(self, source: Any, pooling: str) -> None:
        """`source` is a `BertModel`, a `RobertaModel` or an `XLMRobertaModel`."""
        super().__init__()
        config = source.config
        layers, width = config.num_hidden_layers, config.hidden_size
        self.geometry = Geometry(
            layers, layers, width, width, feed_forwards=layers, expanded=config.intermediate_size
        )
        self.dtype, self.pad_token, self.word_size = source.dtype, config.pad_token_id or 0, width
        self.pooling, self.dropout = pooling, config.hidden_dropout_prob
        self.embed_tokens = Embeddings(source.embeddings, config)
        self.layers = nn.ModuleList(
            BertLayer(layer, config, n) for n, layer in enumerate(source.encoder.layer)
        )
        self.pooler = Linear(source.pooler.dense) if pooling == "pooler" else None

    def word_vectors(self, ids: Tensor) -> Tensor:
        return self.embed_tokens.words(ids)

    def encode(
        self, ids: Tensor, mask: Tensor, composition: Composition, packing: Packing | None = None
    ) -> Tensor:
        stack = StackInputs(
            padding_bias(mask, self.dtype), composition, packing or Packing.if_worthwhile(mask)
        )
        hidden = dropout(stack.pack(self.embed_tokens(ids)), self.dropout, self.training)
        for layer in self.layers:
            hidden = self.run_layer(layer, hidden, stack)
        return stack.unpack(hidden)
