"""Style transfer by adaptive instance normalisation (DSP equations 1 and 2), and the training of its decoder."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.io.tensor_file import read_tensors, write_tensors
from halocline.runtime.progress import track_progress
from halocline.style.encoder import Encoder, compute_moments, resize_pixels

HIDDEN_CHANNELS = 32
BATCH_SIZE = 8
LEARNING_RATE = 5e-3
STYLE_WEIGHT = 10.0


def apply_adain(features: Tensor, style: Tensor) -> Tensor:
    """Equation 1: give (N, C, H, W) `features` the (N, 2C) means and deviations in `style`."""
    mean, deviation = compute_moments(features)[..., None, None].chunk(2, 1)
    new_mean, new_deviation = style[..., None, None].chunk(2, 1)
    return (features - mean) * (new_deviation / deviation) + new_mean


class StyleTransfer(nn.Module):
    """A frozen encoder, and a small decoder that inverts it."""

    def __init__(self, encoder: str, weights_dir: Path | None) -> None:
        super().__init__()
        self.name = encoder
        self.encoder = Encoder(encoder, weights_dir)
        self.decoder = nn.Sequential(
            nn.Conv2d(self.encoder.channels, HIDDEN_CHANNELS, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=1, padding_mode="replicate"),
            nn.LeakyReLU(0.2),
            nn.Conv2d(HIDDEN_CHANNELS, 3 * self.encoder.stride**2, 1),
            nn.PixelShuffle(self.encoder.stride),
        )

    def decode(self, features: Tensor, size: tuple[int, ...]) -> Tensor:
        """Equation 2: map (N, C, h, w) `features` to unclipped pixels of (height, width) `size`."""
        return resize_pixels(127.5 + 127.5 * self.decoder(features), size)

    def forward(self, pixels: Tensor, style: Tensor) -> Tensor:
        """Transfer `style`, the encoder's statistics of the style images, to (N, 3, H, W) `pixels` in 0..255."""
        return self.decode(apply_adain(self.encoder(pixels)[0], style), pixels.shape[2:]).clamp(0, 255)

    def fit(self, images: Tensor, steps: int) -> None:
        """Train the decoder on random pairs of `images`.

        `images` is (N, 3, H, W) in 0..255. The loss has AdaIN's content and style terms, and a reconstruction term,
        with which a randomly initialised decoder converges to sharp images in a few hundred steps.
        """
        device = next(self.parameters()).device
        optimizer = torch.optim.Adam(self.decoder.parameters(), LEARNING_RATE, fused=True)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in track_progress(range(steps), steps, "AdaIN decoder"):
            pixels = images[torch.randint(len(images), (BATCH_SIZE,))].to(device).float()
            features = self.encoder(pixels)[0]
            style = compute_moments(features).roll(1, 0)
            target = apply_adain(features, style)
            stylised_features = self.encoder(self.decode(target, pixels.shape[2:]))[0]
            loss = F.mse_loss(stylised_features, target) + STYLE_WEIGHT * F.mse_loss(
                compute_moments(stylised_features), style
            )
            loss = loss + F.l1_loss(self.decode(features, pixels.shape[2:]), pixels) / 255
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()

    def save(self, path: Path) -> None:
        write_tensors(path, self.state_dict(), {"encoder": self.name})

    @classmethod
    def load(cls, path: Path) -> "StyleTransfer":
        tensors, metadata = read_tensors(path)
        model = cls(metadata["encoder"], weights_dir=None)
        model.load_state_dict(tensors)
        return model
