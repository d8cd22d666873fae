"""Define the peers' networks, which map (x_t, zero-based timestep, conditions) to a prediction."""

import torch
from diffusers import UNet2DModel
from torch import Tensor, nn

from peers.task import Recipe

_NORM_GROUP_COUNT = 8


def _make_activation(channels: int) -> list[nn.Module]:
    return [nn.GroupNorm(_NORM_GROUP_COUNT, channels), nn.SiLU()]


def _make_convolutions(in_channels: int, out_channels: int, layer_count: int) -> list[nn.Module]:
    widths = [in_channels] + [out_channels] * (layer_count - 1)
    return [
        layer
        for width in widths
        for layer in (nn.Conv2d(width, out_channels, 3, padding=1), *_make_activation(out_channels))
    ]


def _make_embedding(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(in_channels, out_channels),
        nn.SiLU(),
        nn.Linear(out_channels, out_channels),
        nn.Unflatten(1, (-1, 1, 1)),
    )


class PaperUnet(nn.Module):
    """A PyTorch port of `serwed_jax.networks.context_unet`."""

    def __init__(self, width: int, image_size: int, channels: int, condition_width: int, timestep_count: int) -> None:
        super().__init__()
        self.timestep_count = timestep_count
        self.register_buffer("frequencies", 10000 ** (-torch.arange(0, width, 2) / width))
        self.stem = nn.Sequential(*_make_convolutions(channels, width, 2))
        self.shortcut = nn.Conv2d(channels, width, 1)
        self.down_blocks = nn.ModuleList(
            nn.Sequential(*_make_convolutions(width, out_channels, 4), nn.MaxPool2d(2))
            for out_channels in (width, 2 * width)
        )
        self.middle = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.SiLU(),
            nn.ConvTranspose2d(2 * width, 2 * width, image_size // 4, image_size // 4),
            *_make_activation(2 * width),
        )
        up_widths = (2 * width, width)
        self.context_embeddings = nn.ModuleList(_make_embedding(condition_width, up_width) for up_width in up_widths)
        self.time_embeddings = nn.ModuleList(_make_embedding(width, up_width) for up_width in up_widths)
        self.up_blocks = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(2 * up_width, width, 2, 2), *_make_convolutions(width, width, 4))
            for up_width in up_widths
        )
        self.head = nn.Sequential(*_make_convolutions(2 * width, width, 1), nn.Conv2d(width, channels, 3, padding=1))

    def forward(self, images: Tensor, timesteps: Tensor, conditions: Tensor) -> Tensor:
        angles = (timesteps[:, None] + 1) / self.timestep_count * self.frequencies
        time_encoding = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        stem = (self.stem(images) + self.shortcut(images)) * 0.5**0.5
        half_resolution = self.down_blocks[0](stem)
        quarter_resolution = self.down_blocks[1](half_resolution)
        features = self.middle(quarter_resolution)
        for up_block, context_embedding, time_embedding, skip in zip(
            self.up_blocks,
            self.context_embeddings,
            self.time_embeddings,
            (quarter_resolution, half_resolution),
            strict=True,
        ):
            features = up_block(
                torch.cat([features * context_embedding(conditions) + time_embedding(time_encoding), skip], dim=1)
            )
        return self.head(torch.cat([features, stem], dim=1))


class DiffusersUnet(nn.Module):
    """A U-Net with one layer per resolution and no attention. An MLP adds the conditions to the time embedding."""

    def __init__(self, widths: tuple[int, ...], image_size: int, channels: int, condition_width: int) -> None:
        super().__init__()
        self.unet = UNet2DModel(
            sample_size=image_size,
            in_channels=channels,
            out_channels=channels,
            block_out_channels=widths,
            layers_per_block=1,
            down_block_types=("DownBlock2D",) * len(widths),
            up_block_types=("UpBlock2D",) * len(widths),
            add_attention=False,
            norm_num_groups=_NORM_GROUP_COUNT,
            class_embed_type="identity",
        )
        self.embedding = _make_embedding(condition_width, 4 * widths[0])

    def forward(self, images: Tensor, timesteps: Tensor, conditions: Tensor) -> Tensor:
        return self.unet(images, timesteps, self.embedding(conditions).flatten(1), return_dict=False)[0]


def make_network(
    recipe: Recipe, image_size: int, channels: int, condition_width: int, timestep_count: int
) -> nn.Module:
    if recipe.network == "paper":
        return PaperUnet(recipe.width, image_size, channels, condition_width, timestep_count)
    widths = tuple(recipe.width << level for level in range(recipe.depth))
    return DiffusersUnet(widths, image_size, channels, condition_width)
