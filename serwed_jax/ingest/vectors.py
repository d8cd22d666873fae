"""Identify the channels that are components of a vector, and those that change sign in a mirror."""

import re
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from serwed_jax.data.metadata import Metadata
from serwed_jax.data.rotation import VectorPairs
from serwed_jax.errors import SerwedError, format_list

# Pseudo-scalars, and northward components.
_ODD_NAME_PATTERN = re.compile(
    r"(?i)vorticity|stream_?function|helicity|coriolis|northward|meridional|v_component"
    r"|^(vo|vor|vort|avo|absv|relv|pv|pvo|strf|v|va|vas|v_?grd|vwnd|v_?wind)(\d*$|_)"
)


def infer_vector_pairs(names: Sequence[str]) -> VectorPairs:
    """Return the (eastward, northward) index pairs that the channel `names` imply."""
    return tuple(
        pair for pair in permutations(range(len(names)), 2) if _is_component_pair(*(names[index] for index in pair))
    )


def declare_vector_pairs(metadata: Metadata, vectors: Sequence[str]) -> Metadata:
    """Replace the inferred pairs by `vectors`, if any. Each is "EAST,NORTH", by channel name or index."""
    channel_indices = {
        key: index for index, channel in enumerate(metadata.channels) for key in (str(index), channel.name)
    }
    pairs = [tuple(channel_indices.get(key.strip()) for key in vector.split(",")) for vector in vectors]
    used_indices = [index for pair in pairs for index in pair]
    if None in used_indices or any(len(pair) != 2 for pair in pairs) or len(set(used_indices)) < len(used_indices):
        raise SerwedError(
            f"`vectors` must name pairs of distinct channels, eastward first (such as 0,1), got {' '.join(vectors)}. "
            f"Channels, indexed from 0: {format_list(channel.name for channel in metadata.channels)}."
        )
    return metadata.model_copy(update={"vector_pairs": tuple(pairs)}) if pairs else metadata


def compute_mirror_signs(metadata: Metadata, standard_names: Sequence[str]) -> np.ndarray:
    """Return -1 for each channel outside the vector pairs that changes sign in a north-south mirror, else 1."""
    paired_indices = {index for pair in metadata.vector_pairs for index in pair}
    signs = np.ones(len(metadata.channels), np.float32)
    for index, channel in enumerate(metadata.channels):
        names = channel.name, *standard_names[index : index + 1]
        if index not in paired_indices and any(map(_ODD_NAME_PATTERN.search, names)):
            signs[index] = -1
    return signs


def _is_component_pair(first_name: str, second_name: str) -> bool:
    """Match pairs such as u and v, U_GRD and V_GRD, wind_u and wind_v, eastward_wind and northward_wind."""
    first_name = first_name.lower()
    northward_name = re.sub(r"(?<![a-z])u|(?<=10)u", "v", first_name).replace("eastward", "northward")
    return northward_name != first_name and northward_name == second_name.lower()
