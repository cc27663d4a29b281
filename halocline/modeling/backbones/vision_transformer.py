"""A plain vision transformer from timm, such as DINOv2, with a learned pyramid on its single-stride tokens."""

from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.config import schema
from halocline.errors import HaloclineError
from halocline.modeling.backbones.backbone import Backbone, BackboneSpec, FeatureTransform
from halocline.modeling.backbones.pretrained import check_model_name, get_pixel_statistics, load_network
from halocline.ops.attention import accelerate_attention
from halocline.registry import register_backbone

PATCH_SIZE = 16
FUSED_BLOCK_COUNT = 4  # evenly spaced, and ending with the last block
PYRAMID_CHANNELS = 256
# The thirds of the blocks that each `frozen_stride` freezes. Every value above 0 also freezes the embeddings.
FROZEN_THIRDS = {0: 0, 2: 0, 4: 0, 8: 1, 16: 2, 32: 3}


@register_backbone(
    "vision_transformer",
    patterns=("vit_*_patch*", "deit*_patch*", "eva*_patch*", "flexivit_*"),
    timm_names=True,
    trained_pyramid=True,
)
class VisionTransformer(Backbone):
    """Patches of any size are resampled to 16 pixels, so every map is aligned with the anchors of its stride."""

    hook_strides = (4, 8, 16, 32)

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        name = spec.settings.backbone
        if spec.single_scale:
            raise HaloclineError(
                f"detector.architecture {spec.settings.architecture} does not run on the vision transformer {name}. "
                "Use faster_rcnn."
            )
        self.body = _build_transformer(name, spec.weights_dir)
        self.pixel_statistics = get_pixel_statistics(self.body)
        depth = len(self.body.blocks)
        self.block_indices = sorted({depth - 1 - depth * k // FUSED_BLOCK_COUNT for k in range(FUSED_BLOCK_COUNT)})
        self.body.requires_grad_(spec.settings.frozen_stride == 0)
        self.body.blocks[depth * FROZEN_THIRDS[spec.settings.frozen_stride] // 3 :].requires_grad_(True)

        fine_channels = PYRAMID_CHANNELS // 2
        self.fuse = nn.Sequential(
            nn.Conv2d(len(self.block_indices) * self.body.embed_dim, PYRAMID_CHANNELS, 1),
            nn.GroupNorm(32, PYRAMID_CHANNELS),
            nn.GELU(),
        )
        self.upsample = nn.Sequential(
            nn.ConvTranspose2d(PYRAMID_CHANNELS, fine_channels, 2, 2), nn.GroupNorm(16, fine_channels), nn.GELU()
        )
        self.channels = {4: fine_channels, 8: fine_channels, 16: PYRAMID_CHANNELS, 32: PYRAMID_CHANNELS}

    def forward(self, inputs: Tensor, transform: FeatureTransform) -> dict[int, Tensor]:
        fused = self.fuse(torch.cat(self.compute_token_maps(inputs), 1))
        fine = self.upsample(fused)
        finest = F.interpolate(fine, scale_factor=2.0)
        maps = {4: transform(4, finest)}
        maps[8] = transform(8, fine if maps[4] is finest else F.avg_pool2d(maps[4], 2))
        maps[16] = transform(16, fused)
        maps[32] = transform(32, F.max_pool2d(maps[16], 2))
        return maps

    def compute_token_maps(self, inputs: Tensor) -> list[Tensor]:
        """Return the layer-normalised (N, C, H / 16, W / 16) patch tokens of each block in `block_indices`."""
        with accelerate_attention(inputs):
            sequences = self.body.forward_intermediates(
                inputs, indices=self.block_indices, output_fmt="NLC", intermediates_only=True
            )
        grid = (inputs.shape[2] // PATCH_SIZE, inputs.shape[3] // PATCH_SIZE)
        return [F.layer_norm(tokens, tokens.shape[2:]).unflatten(1, grid).permute(0, 3, 1, 2) for tokens in sequences]

    def compute_semantic_map(self, inputs: Tensor) -> Tensor:
        return self.compute_token_maps(inputs)[-1]

    def get_lr_factors(self, settings: schema.Train) -> dict[Tensor, float]:
        """The last block has `backbone_lr_factor`, each earlier one `layer_decay` of the next, and the pyramid 1."""
        depth = len(self.body.blocks)
        blocks_from_end = dict.fromkeys(self.body.parameters(), depth)
        for index, block in enumerate(self.body.blocks):
            blocks_from_end |= dict.fromkeys(block.parameters(), depth - 1 - index)
        return {
            parameter: settings.backbone_lr_factor * settings.layer_decay**distance
            for parameter, distance in blocks_from_end.items()
        }


def _build_transformer(name: str, weights_dir: Path | None) -> Any:
    """Return the timm model `name` with PATCH_SIZE patches and its own grid of position embeddings, without a head."""
    check_model_name(name, "detector.backbone")
    with torch.device("meta"):
        original: Any = timm.create_model(name)
    if not hasattr(original, "dynamic_img_size") or not hasattr(original.patch_embed, "grid_size"):
        raise HaloclineError(
            f"The backbone {name} accepts only one input size. Set detector.backbone to one such as "
            "vit_small_patch14_dinov2.lvd142m."
        )
    image_size = tuple(PATCH_SIZE * side for side in original.patch_embed.grid_size)
    network = load_network(
        name, weights_dir, patch_size=PATCH_SIZE, img_size=image_size, dynamic_img_size=True, num_classes=0
    )
    for unused in ("norm", "fc_norm", "attn_pool"):
        setattr(network, unused, nn.Identity())
    return network
