"""Any timm model as a backbone, with frozen BatchNorm statistics folded into its convolutions."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from halocline.modeling.backbones.backbone import Backbone, BackboneSpec, FeatureTransform
from halocline.modeling.backbones.pretrained import get_pixel_statistics, is_channels_last
from halocline.modeling.backbones.timm_networks import build_pyramid_body, build_single_scale_body
from halocline.registry import register_backbone
from halocline.runtime.torch_internals import apply_convolution, get_leaf_tensor

TRACE_SIZE = 96


class Trace(NamedTuple):
    maps: dict[int, Tensor]  # by stride, in the network's own layout, with their autograd graph
    roi_width: int
    feature_hooks: dict[int, nn.Module]  # by stride: the module whose output is that map and feeds the later layers
    foldable_pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]]  # convolutions whose only consumer is a BatchNorm


@register_backbone("timm")
class TimmBackbone(Backbone):
    """It stays in eval mode: BatchNorm's scale and shift train, but its statistics do not.

    A required map that the network lacks is resampled from the map with the nearest stride.
    """

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        build_body = build_single_scale_body if spec.single_scale else build_pyramid_body
        body = build_body(spec.settings.backbone, spec.weights_dir)
        # `body` and `trunk` are part of the tensor names in model files.
        self.body = body.network
        self.trunk = body.roi_layers
        self.strides = body.strides
        self.pixel_statistics = get_pixel_statistics(self.body)
        self.channels_last = is_channels_last(self.body)
        self.resampled_strides = {
            stride: min(self.strides, key=lambda source: max(source / stride, stride / source))
            for stride in spec.required_strides
            if stride not in self.strides
        }

        trace = self._trace_network()
        self.roi_width = trace.roi_width
        self.feature_hooks = trace.feature_hooks
        self.hook_strides = tuple(trace.feature_hooks)
        self.channels = {stride: self._to_channels_first(values).shape[1] for stride, values in trace.maps.items()}
        self.channels |= {stride: self.channels[source] for stride, source in self.resampled_strides.items()}
        frozen_maps = [values for stride, values in trace.maps.items() if stride <= spec.settings.frozen_stride]
        for node in _count_consumers(frozen_maps):
            if (leaf := get_leaf_tensor(node)) is not None:
                leaf.requires_grad_(False)
        for convolution, norm in trace.foldable_pairs:
            convolution.forward = partial(_apply_folded_convolution, convolution, norm)  # type: ignore[method-assign]
            norm.forward = partial(_apply_activation, norm)  # type: ignore[method-assign]

    @property
    def roi_layers(self) -> nn.Module | None:
        return self.trunk

    def forward(self, inputs: Tensor, transform: FeatureTransform) -> dict[int, Tensor]:
        transformed: dict[int, Tensor] = {}

        def apply_transform(stride: int, _: nn.Module, __: Any, output: Tensor) -> Tensor:
            transformed[stride] = transform(stride, self._to_channels_first(output))
            return transformed[stride].permute(0, 2, 3, 1) if self.channels_last else transformed[stride]

        with ExitStack() as hooks:
            for stride, module in self.feature_hooks.items():
                hooks.enter_context(module.register_forward_hook(partial(apply_transform, stride)))
            outputs = self.body(inputs)
        maps = dict(zip(self.strides, map(self._to_channels_first, outputs), strict=True)) | transformed
        for stride, source in self.resampled_strides.items():
            maps[stride] = F.interpolate(maps[source], [side // stride for side in inputs.shape[2:]], mode="bilinear")
        return maps

    def train(self, mode: bool = True) -> "TimmBackbone":
        """Only the dropout of `roi_layers` follows `mode`."""
        super().train(False)
        for module in self.trunk.modules() if self.trunk else ():
            if isinstance(module, nn.Dropout):
                module.train(mode)
        return self

    def _to_channels_first(self, features: Tensor) -> Tensor:
        return features.permute(0, 3, 1, 2) if self.channels_last else features

    @torch.enable_grad()
    def _trace_network(self) -> Trace:
        """Run the network once, and read its structure from the autograd graph."""
        producers: dict[Any, nn.Module] = {}
        convolutions: dict[Any, nn.Conv2d] = {}
        norms: dict[Any, Any] = {}

        def record_output(module: nn.Module, _: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                producers[output.grad_fn] = module  # The outermost module returns last.
                if type(module) is nn.Conv2d and module.padding_mode == "zeros":
                    convolutions[output.grad_fn] = module

        def record_norm_input(norm: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            norms[arguments[0].grad_fn] = norm

        with ExitStack() as hooks:
            for module in self.eval().modules():
                hooks.enter_context(module.register_forward_hook(record_output))
                if type(module) in (nn.BatchNorm2d, BatchNormAct2d):
                    hooks.enter_context(module.register_forward_pre_hook(record_norm_input))
            outputs = self.body(torch.zeros(1, 3, TRACE_SIZE, TRACE_SIZE, requires_grad=True))
            maps = dict(zip(self.strides, outputs, strict=True))
            deepest_map = maps[self.strides[-1]]
            roi_outputs = [self.trunk(deepest_map)] if self.trunk else []
        hook_nodes = producers.keys() & _count_consumers([deepest_map])
        consumer_counts = _count_consumers([*maps.values(), *roi_outputs])
        return Trace(
            maps,
            roi_outputs[0].shape[1] if roi_outputs else 0,
            {stride: producers[values.grad_fn] for stride, values in maps.items() if values.grad_fn in hook_nodes},
            [
                (convolutions[node], norm)
                for node, norm in norms.items()
                if node in convolutions and consumer_counts[node] == 1
            ],
        )


def _count_consumers(outputs: Iterable[Tensor]) -> Counter[Any]:
    """Return every autograd node that `outputs` depend on, with the number of consumers of its result."""
    counts: Counter[Any] = Counter()
    stack = [output.grad_fn for output in outputs]
    while stack:
        if (node := stack.pop()) is not None:
            counts[node] += 1
            if counts[node] == 1:
                stack.extend(source for source, _ in node.next_functions)
    return counts


def _apply_folded_convolution(convolution: nn.Conv2d, norm: Any, inputs: Tensor) -> Tensor:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if convolution.bias is None else norm.running_mean - convolution.bias
    weight = convolution.weight * scale.view(-1, 1, 1, 1)
    return apply_convolution(convolution, inputs, weight, norm.bias - mean * scale)


def _apply_activation(norm: nn.BatchNorm2d, inputs: Tensor) -> Tensor:
    return norm.act(inputs) if isinstance(norm, BatchNormAct2d) else inputs
