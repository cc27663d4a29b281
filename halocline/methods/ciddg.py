"""CIDDG (Li et al., 2018) on region vectors: a domain discriminator per class, and a prior-normalised shared one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.methods.losses.alignment import compute_selected_mean, select_source
from halocline.methods.losses.discriminators import build_vector_discriminator
from halocline.methods.losses.reversal import compute_reversal_factor, reverse_gradient
from halocline.registry import register_component
from halocline.structures.batches import Features


@register_component("ciddg", order=88, requires=("named_domains", "roi_head"))
class Ciddg(Component):
    view_domains: Tensor
    region_counts: Tensor  # (domains, classes): 1 + the positive regions so far

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        domain_count = int(context.domains.max()) + 1
        self.register_buffer("view_domains", torch.tensor(context.view_domains).long(), persistent=False)
        self.register_buffer("region_counts", torch.ones(domain_count, len(self.detector.classes)))
        width = self.detector.instance_width
        widths = width, min(width, 1024), domain_count
        self.class_discriminators = nn.ModuleList(build_vector_discriminator(*widths) for _ in self.detector.classes)
        self.shared_discriminator = build_vector_discriminator(*widths)

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        instances = select_source(batch, features.instances)
        assert instances is not None and instances.region_samples is not None
        samples = instances.region_samples
        domains = self.view_domains[batch.view_rows]
        vectors = reverse_gradient(instances.vectors, compute_reversal_factor(batch.progress))
        class_count = len(self.class_discriminators)
        is_class = samples.labels[..., None] == torch.arange(class_count, device=domains.device)

        def compute_cross_entropy(discriminator: nn.Module) -> Tensor:
            logits = discriminator(vectors).float().transpose(1, 2)
            return F.cross_entropy(logits, domains[:, None].expand_as(samples.labels), reduction="none")

        class_losses = torch.stack([compute_cross_entropy(each) for each in self.class_discriminators], 2)
        self.region_counts.index_add_(0, domains, is_class.sum(1).float())
        priors = self.region_counts / self.region_counts.sum(1, keepdim=True)
        prior_weights = (is_class / (class_count * priors[domains, None])).sum(2)
        shared_losses = prior_weights * compute_cross_entropy(self.shared_discriminator)
        losses = {
            "ciddg_conditional": compute_selected_mean((class_losses * is_class).sum(2), samples.valid),
            "ciddg_normalised": compute_selected_mean(shared_losses, samples.positive),
        }
        return LossOutput({name: self.options.weight * loss for name, loss in losses.items()}, {})
