"""Selective cross-domain alignment (Zhu et al., 2019): align clusters of regions through patches decoded from them.

Each domain has a decoder, which draws a patch from a cluster's vectors, and a discriminator, which compares patches
with the image at the cluster's centre. The detector makes each domain's clusters pass in the other domain's decoder and
discriminator. The paper's four alternating updates are four losses here, each of which reaches only its own parameters.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.methods.losses.alignment import compute_binary_loss, compute_target_features, select_source
from halocline.methods.losses.discriminators import build_instance_discriminator
from halocline.ops.convolution import build_strided_convolution
from halocline.registry import register_component
from halocline.structures.batches import Features, ImageBatch

CLUSTER_ITERATION_COUNT = 8
UPSAMPLING_FACTOR = 4  # VGG-16's 4,096 values, as 64×64, give the paper's 256×256 patches
PATCH_FRACTION = 0.5  # of the image's shorter side
HIDDEN_CHANNELS = 32
FAKE = 0
REAL = 1


class Clusters(NamedTuple):
    """The K clusters of each of N images."""

    vectors: Tensor  # (N × K, M, D): M members, repeated or truncated to that count
    patches: Tensor  # (N × K, 3, side, side): the image around the centre, in −1..1
    weights: Tensor  # (N × K,): 0 for an empty cluster


@register_component("scda", order=104, requires=("target_images", "roi_head"))
class Scda(Component):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        width = self.detector.instance_width
        self.member_count = max(1, self.detector.settings.rois // self.options.cluster_count)
        self.decoders = nn.ModuleList(PatchDecoder(self.member_count, width) for _ in range(2))
        self.discriminators = nn.ModuleList(build_patch_discriminator() for _ in range(2))
        self.weighting_estimator = build_instance_discriminator(width, width, output_count=1)
        self.patch_side = UPSAMPLING_FACTOR * compute_square_side(width)

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        assert batch.adapt is not None
        source = self.extract_clusters(*select_source(batch, (batch.images, features)))
        target = self.extract_clusters(batch.adapt, compute_target_features(self.detector, batch))
        return LossOutput(self.compute_cluster_losses(source, target), {})

    def extract_clusters(self, images: ImageBatch, features: Features) -> Clusters:
        instances = features.instances
        assert instances is not None and instances.boxes is not None
        points = (instances.boxes[..., :2] + instances.boxes[..., 2:]) / 2
        centres, is_member = cluster_points(points, instances.valid, self.options.cluster_count)
        member_counts = is_member.sum(2, keepdim=True)
        positions = torch.arange(self.member_count, device=points.device) % member_counts.clamp(min=1)
        index = is_member.int().argsort(dim=2, descending=True, stable=True).gather(2, positions).flatten(1)
        vectors = instances.vectors.gather(1, index[..., None].expand(-1, -1, instances.vectors.shape[2]))
        return Clusters(
            vectors.view(-1, self.member_count, vectors.shape[2]),
            crop_patches(images, centres, self.patch_side),
            (member_counts > 0).flatten().float(),
        )

    def compute_cluster_losses(self, source: Clusters, target: Clusters) -> dict[str, Tensor]:
        domain_logits = [self.weighting_estimator(each.vectors.detach()).float() for each in (source, target)]
        weighting_losses = [
            _compute_weighted_loss(domain_logits[domain], domain, each) for domain, each in enumerate((source, target))
        ]
        source_probability = (-domain_logits[1].detach()).sigmoid().mean((1, 2))
        target = target._replace(weights=target.weights * source_probability)

        discriminator_losses = []
        decoder_losses = []
        detector_losses = []
        for decoder, discriminator, own, other in zip(
            self.decoders, self.discriminators, (source, target), (target, source), strict=True
        ):
            own_patches = decoder(own.vectors.detach())
            other_patches = _call_frozen(decoder, other.vectors)
            examples = [(own.patches, REAL, own), (own_patches, FAKE, own), (other_patches, FAKE, other)]
            discriminator_losses += [
                _compute_weighted_loss(discriminator(patches.detach()), label, clusters)
                for patches, label, clusters in examples
            ]
            decoder_losses.append(_compute_weighted_loss(_call_frozen(discriminator, own_patches), REAL, own))
            detector_losses.append(_compute_weighted_loss(_call_frozen(discriminator, other_patches), REAL, other))
        return {
            "scda_discriminators": torch.stack(discriminator_losses).mean(),
            "scda_weighting": torch.stack(weighting_losses).mean(),
            "scda_decoders": torch.stack(decoder_losses).mean(),
            "scda_alignment": self.options.weight * torch.stack(detector_losses).sum(),
        }


class PatchDecoder(nn.Module):
    """Reads (B, M, D) vectors as M channels of a square map, and draws (B, 3, side, side) patches in −1..1."""

    def __init__(self, member_count: int, width: int) -> None:
        super().__init__()
        self.side = compute_square_side(width)
        self.layers = nn.Sequential(
            nn.Conv2d(member_count, HIDDEN_CHANNELS, 3, padding=1),
            nn.GroupNorm(1, HIDDEN_CHANNELS),
            nn.LeakyReLU(0.2),
            nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(HIDDEN_CHANNELS, 3 * UPSAMPLING_FACTOR**2, 3, padding=1),
            nn.PixelShuffle(UPSAMPLING_FACTOR),
            nn.Tanh(),
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return self.layers(F.pad(vectors, (0, self.side**2 - vectors.shape[2])).unflatten(2, (self.side, self.side)))


def build_patch_discriminator() -> nn.Sequential:
    """Return a network that gives a logit for each cell of stride 8."""
    widths = [(3, HIDDEN_CHANNELS // 2), (HIDDEN_CHANNELS // 2, HIDDEN_CHANNELS), (HIDDEN_CHANNELS, HIDDEN_CHANNELS)]
    layers = [layer for pair in widths for layer in (build_strided_convolution(*pair, bias=True), nn.LeakyReLU(0.2))]
    return nn.Sequential(*layers, nn.Conv2d(HIDDEN_CHANNELS, 1, 1))


def compute_square_side(value_count: int) -> int:
    return math.ceil(math.sqrt(value_count))


def cluster_points(points: Tensor, valid: Tensor, cluster_count: int) -> tuple[Tensor, Tensor]:
    """Run k-means on the `valid` of (N, R, 2) `points`. Return the (N, K, 2) centres and the (N, K, R) membership.

    The first centre is the first valid point, and each other starts at the point farthest from the earlier ones.
    """

    def compute_distances(centres: Tensor) -> Tensor:
        return (centres[:, :, None] - points[:, None]).square().sum(3)

    def select_point(priorities: Tensor) -> Tensor:
        return points.gather(1, priorities.argmax(1).view(-1, 1, 1).expand(-1, 1, 2))

    centres = select_point(valid.int())
    for _ in range(cluster_count - 1):
        centres = torch.cat([centres, select_point(compute_distances(centres).amin(1).where(valid, -1))], 1)
    cluster_index = torch.arange(cluster_count, device=points.device)[:, None]
    for _ in range(CLUSTER_ITERATION_COUNT):
        is_member = (compute_distances(centres).argmin(1, keepdim=True) == cluster_index) & valid[:, None]
        counts = is_member.sum(2, keepdim=True)
        centres = ((is_member[..., None] * points[:, None]).sum(2) / counts.clamp(min=1)).where(counts > 0, centres)
    return centres, is_member


def crop_patches(images: ImageBatch, centres: Tensor, side: int) -> Tensor:
    """Return (N × K, 3, side, side) squares in −1..1 around the (N, K, 2) `centres`, shifted to lie in the image."""
    image_sizes = images.sizes.flip(1)[:, None]
    extent = PATCH_FRACTION * image_sizes.amin(2, keepdim=True)
    corners = (centres - extent / 2).clamp(min=0).minimum(image_sizes - extent)
    offsets = (torch.arange(side, device=centres.device) + 0.5) / side
    x, y = (corners[..., None] + extent[..., None] * offsets).unbind(2)
    height, width = images.pixels.shape[2:]
    grid = torch.stack(torch.broadcast_tensors(x[:, :, None] / width, y[..., None] / height), 4).flatten(1, 2)
    patches = F.grid_sample(images.pixels.float(), 2 * grid - 1, padding_mode="border", align_corners=False)
    return patches.unflatten(2, (-1, side)).transpose(1, 2).flatten(0, 1) / 127.5 - 1


def _call_frozen(module: nn.Module, inputs: Tensor) -> Tensor:
    """Run `module` so that the gradient reaches `inputs`, but not its parameters."""
    return functional_call(module, {name: value.detach() for name, value in module.named_parameters()}, inputs)


def _compute_weighted_loss(logits: Tensor, label: int, clusters: Clusters) -> Tensor:
    return (compute_binary_loss(logits, label).flatten(1).mean(1) * clusters.weights).mean()
