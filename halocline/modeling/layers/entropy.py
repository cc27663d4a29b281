"""MEAA's layers in the saved model: LUAA's attention and MUCA's context. docs/meaa.md compares the variants."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.config import schema
from halocline.config.fields import Section
from halocline.modeling.layers.discriminators import PixelDiscriminator, compute_head_width
from halocline.modeling.layers.layer import Layer
from halocline.registry import register_layer
from halocline.structures.batches import compute_masked_mean

CONTEXT_VECTOR_STD = 0.3


def compute_entropy_term(probability: Tensor) -> Tensor:
    """Return −p log₂ p."""
    return -probability * probability.clamp(min=1e-6).log() / math.log(2)


def compute_entropy(probability: Tensor, variant: str) -> Tensor:
    """Return −p log₂ p, as equations 4 and 9 print it, or for the variant binary_entropy the sum of both terms."""
    if variant in ("printed", "code"):
        return compute_entropy_term(probability)
    return compute_entropy_term(probability) + compute_entropy_term(1 - probability)


@register_layer("entropy_attention")
class EntropyAttention(Layer):
    """Equations 3 to 5: multiply F1 by the entropy E of D1's domain probability, or by 1 + E if `residual`.

    Its outputs are "attention", which is E as (N, 1, H, W), and "attention_input", which is F1 before the product.
    """

    class Options(Section):
        variant: schema.Variant
        residual: bool = False

    tensor_prefix = "attention"

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        super().__init__(options, settings, channels)
        self.hook_strides = settings.stages[:1]
        self.discriminator = PixelDiscriminator(channels[settings.stages[0]])

    def transform_features(self, stride: int, features: Tensor, sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        variant = self.options.variant
        if variant == "code":
            attention = compute_entropy(self.discriminator(features), variant)
        else:
            attention = compute_entropy(self.discriminator(features.detach()), variant).detach()
        outputs.update(attention=attention, attention_input=features)
        return features * (attention + int(self.options.residual)).to(features.dtype)


@register_layer("entropy_context")
class EntropyContext(Layer):
    """Equations 8 to 10: a vector from each of F1, F2 and F3, weighted by the entropy of its domain probability.

    Its output "context_vectors" is the unweighted f4, f5 and f6, as (N, 3, width).
    """

    class Options(Section):
        variant: schema.Variant

    tensor_prefix = "context"

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        super().__init__(options, settings, channels)
        self.strides = settings.stages
        self.is_adversarial = options.variant != "code"
        width = compute_head_width(channels[self.strides[0]])
        self.context_width = 3 * width
        self.extractors = nn.ModuleList(
            _build_extractor([channels[stride], 2 * width, width, width]) for stride in self.strides
        )
        self.discriminators = nn.ModuleList(
            [nn.Sequential(nn.Linear(width, 1), nn.Sigmoid()) for _ in self.strides]
            if self.is_adversarial
            else [nn.Softmax(1), nn.Linear(width, 2), nn.Linear(width, 2)]
        )

    def compute_context(self, maps: Mapping[int, Tensor], sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        vectors = []
        for extractor, stride in zip(self.extractors, self.strides, strict=True):
            features = maps[stride] if self.is_adversarial else maps[stride].detach()
            vectors.append(compute_masked_mean(extractor(features), sizes, stride))
        if self.is_adversarial:
            # Without normalisation, the extractors maximise their loss by growing until the discriminators saturate.
            vectors = [CONTEXT_VECTOR_STD * F.layer_norm(vector, vector.shape[1:]) for vector in vectors]
        scores = self.compute_domain_scores(vectors)
        if self.is_adversarial:
            weights = [1 + compute_entropy(probability, self.options.variant).detach() for probability in scores]
        else:
            nats = [math.log(2) * compute_entropy_term(logits.softmax(1)).sum(1, keepdim=True) for logits in scores[1:]]
            weights = [compute_entropy_term(scores[0]), *(1 + entropy for entropy in nats)]
        outputs["context_vectors"] = torch.stack(vectors, 1)
        return torch.cat([vector * weight for vector, weight in zip(vectors, weights, strict=True)], 1)

    def compute_domain_scores(self, vectors: Sequence[Tensor]) -> list[Tensor]:
        """Return the outputs of D4, D5 and D6, which are trained towards 0 for the source and 1 for the target."""
        pairs = zip(self.discriminators, vectors, strict=True)
        return [discriminator(vector).float() for discriminator, vector in pairs]


def _build_extractor(widths: Sequence[int]) -> nn.Sequential:
    blocks = [(nn.Conv2d(*pair, 3, padding=1, bias=False), nn.ReLU()) for pair in pairwise(widths)]
    return nn.Sequential(*(layer for block in blocks for layer in block))
