"""Plots groups of frames as a figure with colour bars and a scale bar.

Functions import matplotlib lazily, because it is slow to load and validating `colormap` does not need it.
"""

import io
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from serwed_jax.data.grid import (
    MAX_GROUP_SIZE,
    MAX_TILES,
    FrameGroup,
    FrameStream,
    format_clip_step,
    make_captions,
    select_groups,
    subsample_indices,
)
from serwed_jax.data.metadata import Channel, Metadata
from serwed_jax.errors import SerwedError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

COLORMAPS = ("grey", "infrared")
FIGURE_DPI = 130
_MAX_PLANES = 8  # the limit on a figure's columns, and on the channels and clip steps that it shows
# A figure's lengths, in inches.
_TILE_WIDTH, _TILE_GAP, _TEXT_HEIGHT, _MARGIN, _COLORBAR_HEIGHT, _MIN_FIGURE_WIDTH = 0.85, 0.04, 0.17, 0.2, 0.55, 4.2
_KELVIN_RANGE = (180, 310)  # fixed, so that a colour is the same temperature in every figure
_ENHANCEMENT_START = 0.5  # fraction of the range from its warm end: 245 K
_ENHANCEMENT_COLOURS = ("#7fd4e8", "#2457c5", "#2fae60", "#f5e642", "#f08a24", "#c4161c", "#4a0a3c")
_MISSING_COLOUR = "#d2b48c"


def check_colormap(name: str) -> None:
    if name not in COLORMAPS:
        raise SerwedError(f"`colormap` must be 'grey' or 'infrared', got {name!r}.")


def plot_grid(
    stream: FrameStream, colormap: str, max_group_size: int = MAX_GROUP_SIZE, labels: pd.Series | None = None
) -> Figure:
    """Return a figure of at most `max_group_size` frames per caption, and fewer if `MAX_TILES` would be exceeded."""
    check_colormap(colormap)
    step_count = stream.frame_shape[0] if len(stream.frame_shape) == 4 else 1
    channel_indices = range(min(stream.frame_shape[-1], _MAX_PLANES))
    max_frame_count = MAX_TILES // (min(step_count, _MAX_PLANES) * len(channel_indices))
    groups = select_groups(stream, make_captions(stream.table), max_group_size, max_frame_count, labels)
    return plot_groups(groups, stream.metadata, colormap, channel_indices)


def plot_groups(
    groups: Sequence[FrameGroup], metadata: Metadata, colormap: str, channel_indices: Sequence[int]
) -> Figure:
    """Return a figure with a row of tiles per channel, a column per frame or clip step, and one scale per channel."""
    from matplotlib.figure import Figure

    frames = np.concatenate([group.frames for group in groups])
    scales = {index: _create_colour_scale(frames[..., index], metadata, index, colormap) for index in channel_indices}
    figure = Figure(dpi=FIGURE_DPI, facecolor="white")
    figure.set_layout_engine("none")  # the user's rcParams may enable one
    figure.suppressComposite = True  # a PDF then stores each tile at its own resolution
    # The data coordinates of `canvas` are inches from the top left corner.
    canvas = figure.add_axes((0, 0, 1, 1), autoscale_on=False)
    canvas.set_axis_off()
    width, top = _MIN_FIGURE_WIDTH, _TILE_GAP
    for group in groups:
        if len(group.frames):
            right, top = _draw_group(canvas, group, metadata, scales, top)
            width = max(width, right + _MARGIN)
    height = top + _TEXT_HEIGHT + _COLORBAR_HEIGHT * len(scales)
    figure.set_size_inches(width, height)
    canvas.set(xlim=(0, width), ylim=(height, 0))
    _draw_scale_bar(canvas, frames.shape[-2], metadata.pixel_km, top + _TEXT_HEIGHT)
    for row, (index, scale) in enumerate(scales.items()):
        left, bottom = _MARGIN + _TILE_WIDTH + _MARGIN, height - top - _TEXT_HEIGHT - row * _COLORBAR_HEIGHT - 0.1
        bar_width = min(width - left - _MARGIN, 4)
        axes = figure.add_axes((left / width, bottom / height, bar_width / width, 0.1 / height))
        label = _format_colorbar_label(metadata.channels[index], colormap)
        figure.colorbar(scale, axes, orientation="horizontal").set_label(label, fontsize=8, parse_math=False)
        axes.tick_params(labelsize=7)
        axes.ticklabel_format(axis="x", useOffset=False)
    # IPython formats figures only after pyplot has loaded its backend. pyplot would also display this one twice.
    figure._repr_png_ = partial(encode_png, figure)  # type: ignore[attr-defined]
    return figure


def encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=FIGURE_DPI)
    return buffer.getvalue()


def _draw_group(
    canvas: Axes, group: FrameGroup, metadata: Metadata, scales: dict[int, ScalarMappable], top: float
) -> tuple[float, float]:
    """Draw `group` from `top` downwards, and return its right and bottom edges."""
    has_clips = group.frames.ndim == 5
    clips = group.frames if has_clips else group.frames[:, None]
    steps = subsample_indices(clips.shape[1], _MAX_PLANES)
    clips_per_row = _MAX_PLANES // len(steps)
    tile_height = _TILE_WIDTH * clips.shape[2] / clips.shape[3]
    column_pitch, channel_pitch = _TILE_WIDTH + _TILE_GAP, tile_height + _TILE_GAP
    clip_pitch = len(steps) * column_pitch + 3 * _TILE_GAP * has_clips
    row_pitch = len(scales) * channel_pitch + _TEXT_HEIGHT * bool(has_clips or group.labels)
    draw_text = partial(canvas.text, color="black", fontsize=7, parse_math=False, clip_on=True)
    top += _TEXT_HEIGHT + _TILE_GAP
    draw_text(_MARGIN, top - _TILE_GAP - 0.02, group.caption, fontsize=9)
    for index, is_generated in enumerate(np.broadcast_to(group.is_generated, len(clips))):
        origin = "generated" if is_generated else "simulated" if metadata.simulated else None
        row, column = divmod(index, clips_per_row)
        for step_index, step in enumerate(steps):
            left, y = _MARGIN + column * clip_pitch + step_index * column_pitch, top + row * row_pitch
            for channel_index, scale in scales.items():
                pixels = scale.to_rgba(np.ma.masked_invalid(clips[index, step, ..., channel_index]), bytes=True)
                extent = (left, left + _TILE_WIDTH, y + tile_height, y)
                canvas.imshow(pixels, extent=extent, origin="upper", aspect="auto", interpolation="none")
                if origin:
                    box = {"facecolor": "black", "linewidth": 0, "pad": 1}
                    draw_text(left + 0.02, y + 0.08, origin, color="white", fontsize=5, bbox=box)
                if left == _MARGIN and len(scales) > 1:
                    name = metadata.channels[channel_index].name[:14]
                    draw_text(left - 0.02, y + tile_height / 2, name, rotation=90, ha="right", va="center")
                y += channel_pitch
            if has_clips or group.labels:
                label = format_clip_step(step, metadata.clip_hours) if has_clips else group.labels[index]
                draw_text(left + _TILE_WIDTH / 2, y + 0.08, label, ha="center")
    return _MARGIN + min(len(clips), clips_per_row) * clip_pitch, top + -(-len(clips) // clips_per_row) * row_pitch


def _draw_scale_bar(canvas: Axes, pixel_count: int, pixel_km: float | None, top: float) -> None:
    """Draw the longest bar of 1, 2 or 5 times a power of 10 that fits the `pixel_count` columns of a tile."""
    frame_width = pixel_count * (pixel_km or 1)
    lengths = np.array([1, 2, 5]) * 10 ** np.floor(np.log10(frame_width))
    length = lengths[lengths <= frame_width].max()
    right = _MARGIN + _TILE_WIDTH * length / frame_width
    canvas.plot([_MARGIN, right], [top + 0.05] * 2, color="black", linewidth=2.5, solid_capstyle="butt")
    canvas.text(_MARGIN, top + 0.25, f"{length:g} {'km' if pixel_km else 'px'}", color="black", fontsize=8)


def _create_colour_scale(values: np.ndarray, metadata: Metadata, index: int, colormap: str) -> ScalarMappable:
    """Return the mapping from the `values` of channel `index` to colours."""
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    channel, finite_values = metadata.channels[index], values[np.isfinite(values)]
    low, high = (finite_values.min(), finite_values.max()) if finite_values.size else (0, 1)
    if channel.limits == (0, 255):
        low, high = 0, 255
    if colormap == "grey" or _has_unknown_polarity(channel):
        palette = colormaps["gray"]
    elif channel.bright_is_cold is not None:
        low, high = _KELVIN_RANGE if channel.units == "K" else (low, high)
        cold_stops = zip(
            np.linspace(_ENHANCEMENT_START, 1, len(_ENHANCEMENT_COLOURS)), _ENHANCEMENT_COLOURS, strict=True
        )
        palette = LinearSegmentedColormap.from_list(
            "infrared", [(0, "#101010"), (_ENHANCEMENT_START, "#e0e0e0"), *cold_stops]
        )
    elif any(index in pair for pair in metadata.vector_pairs):
        palette, low, high = colormaps["RdBu_r"], -max(-low, high), max(-low, high)
    else:
        palette = colormaps["viridis"]
    palette = palette.reversed() if channel.bright_is_cold is False else palette
    low, high = (low, high) if low < high else (low - 1, high + 1)
    return ScalarMappable(Normalize(low, high), palette.with_extremes(bad=_MISSING_COLOUR))


def _has_unknown_polarity(channel: Channel) -> bool:
    """Return whether `channel` could be infrared of either polarity, because it has no physical unit."""
    return channel.bright_is_cold is None and (not channel.units or channel.limits == (0, 255))


def _format_colorbar_label(channel: Channel, colormap: str) -> str:
    label = f"{channel.name} ({channel.units})" if channel.units else channel.name
    return f"{label}: grey, polarity unknown" if colormap == "infrared" and _has_unknown_polarity(channel) else label
