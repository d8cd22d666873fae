"""Read NumPy `.npy` and `.npz` files, including those of the paper's authors, without unpickling anything."""

import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import iterate_block_slices
from serwed_jax.data.metadata import Channel, Metadata
from serwed_jax.errors import SerwedError, format_list, suggest_name, summarise_error
from serwed_jax.formats.limits import check_expansion, check_pixels
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.source import (
    BIT_DEPTH_LIMITS,
    FrameKind,
    FrameLoaders,
    ReaderOptions,
    Source,
    SourceProfile,
    is_channels_last,
    join_sources,
    make_constant_loader,
)
from serwed_jax.ingest.tables.joining import attach_user_table
from serwed_jax.ingest.tables.quantities import standardise_columns
from serwed_jax.ingest.tables.roles import find_column_role
from serwed_jax.ingest.vectors import infer_vector_pairs

ARRAY_SUFFIXES = (".npy", ".npz")
_SPLIT_PATTERN = re.compile(r"(?i)(?:^|[-_])(train|test|val|valid|validation)(?:[-_]|$)")


def read_arrays(entries: Sequence[FileEntry], _table_entries: Sequence[FileEntry], options: ReaderOptions) -> Source:
    """Read each `.npz` file as one group of image and column arrays, and the `.npy` files of each split as another."""
    is_array_table = options.table is not None and options.table.suffix.lower() in ARRAY_SUFFIXES
    table_arrays = _load_arrays(options.table) if options.table and is_array_table else {}
    groups = [(Path(entry.name), _load_arrays(Path(entry.path))) for entry in entries if entry.suffix != ".npy"]
    groups += _group_npy_files([entry for entry in entries if entry.suffix == ".npy"], options)
    source = join_sources([_read_array_group(path, arrays | table_arrays, options) for path, arrays in groups])
    return source if is_array_table else attach_user_table(source, options)


def _group_npy_files(entries: Sequence[FileEntry], options: ReaderOptions) -> list[tuple[Path, dict[str, np.ndarray]]]:
    """Group by directory and by a split in the name, as in `x_train`, unless they are one set of frames."""
    if not entries:
        return []
    label_paths = _find_paper_label_files([Path(entry.path) for entry in entries], options)
    all_arrays: dict[str, np.ndarray] = {}
    groups: dict[tuple[Path, str], dict[str, np.ndarray]] = {}
    names: dict[tuple[Path, str], Path] = {}
    for entry in [*entries, *(FileEntry(path.name, str(path)) for path in label_paths)]:
        [(stem, array)] = _load_arrays(path := Path(entry.path)).items()
        all_arrays[stem] = array
        split = _SPLIT_PATTERN.search(stem)
        key = path.parent, split[1].lower() if split else ""
        groups.setdefault(key, {})[_SPLIT_PATTERN.sub("", stem) or stem] = array
        if array.ndim > 2:
            names.setdefault(key, Path(entry.name))
    stems = {Path(entry.path).stem for entry in entries}
    are_channels = len(stems) == len(entries) and len(stems & set(options.variables)) > 1
    if len(names) > 1 and not are_channels:
        for arrays in (arrays for key, arrays in groups.items() if key not in names):
            raise SerwedError(
                f"The arrays {format_list(arrays)} have no frames in their directory or split. Move them."
            )
        return [(names[key], arrays) for key, arrays in groups.items()]
    if len(stems) < len(entries):
        raise SerwedError(f"Several of {format_list(entry.name for entry in entries)} have one name. Rename them.")
    return [(next(iter(names.values()), Path(entries[0].path)), all_arrays)]


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        contents = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(contents, np.ndarray):
            return {path.stem: contents}
        with contents:
            check_expansion(path, sum(member.file_size for member in contents.zip.infolist()))
            return {name: np.asarray(contents[name]) for name in contents}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        if "Python objects" in str(error) or "Object arrays" in str(error):
            raise SerwedError(f"{path} contains pickled objects, which are never loaded. Save plain arrays.") from None
        cause = "it is not in NumPy's format" if "pickle" in str(error) else summarise_error(error)
        raise SerwedError(f"{path} cannot be read: {cause}. Save or copy it again.") from None


def _find_paper_label_files(paths: Sequence[Path], options: ReaderOptions) -> list[Path]:
    """Find `wind_label_X.npy` and `wind_context_X.npy`, where the paper's authors store the labels of `wind_X.npy`."""
    if len(paths) > 1 or options.table or not paths[0].name.startswith("wind_"):
        return []
    candidates = [
        paths[0].with_name(paths[0].name.replace("wind_", f"wind_{column}_", 1)) for column in ("label", "context")
    ]
    if label_paths := [path for path in candidates if path.exists()]:
        options.add_note(f"Labels are read from {format_list(path.name for path in label_paths)}.")
    return label_paths


def _read_array_group(path: Path, arrays: Mapping[str, np.ndarray], options: ReaderOptions) -> Source:
    image_names = [name for name, array in arrays.items() if array.ndim in (3, 4) and array.dtype.kind in "biuf"]
    variables = options.variables or (
        options.default_variables if set(options.default_variables) <= set(image_names) else ()
    )
    selected_names = list(variables) or (["images"] if "images" in image_names else image_names)
    if not image_names or not len(arrays[image_names[0]]):
        shapes = format_list(f"{name} {array.shape}" for name, array in arrays.items())
        raise SerwedError(f"{path} contains no frames of shape (N, H, W) or (N, H, W, C), only {shapes}.")
    for name in selected_names:
        if name not in image_names:
            raise SerwedError(f"{path} has no image array {name!r}. {suggest_name(name, image_names)}")
    if len(selected_names) > 1 and not variables:
        raise SerwedError(
            f"There are several image arrays: {format_list(selected_names)}. Select the channels with `variables`."
        )
    image_arrays = [_convert_to_channels_last(arrays[name], path, options) for name in selected_names]
    if len({images.shape[:3] for images in image_arrays}) > 1:
        raise SerwedError(
            f"The arrays {format_list(selected_names)} differ in shape, so they cannot be channels of one frame."
        )
    frame_count = len(image_arrays[0])
    table = _build_table(
        path, {name: array for name, array in arrays.items() if name not in selected_names}, frame_count, options
    )

    def iterate_frames() -> FrameLoaders:
        return (
            (row, make_constant_loader(np.concatenate([images[row] for images in image_arrays], axis=-1)))
            for row in range(frame_count)
        )

    def get_profile(kind: FrameKind) -> SourceProfile:
        limits, channel_count = BIT_DEPTH_LIMITS.get(kind.bit_depth), sum(images.shape[-1] for images in image_arrays)
        if not 1 < len(selected_names) == channel_count:
            return SourceProfile(Metadata.create_generic(channel_count, limits))
        channels = tuple(Channel(name=name, limits=limits) for name in selected_names)
        return SourceProfile(Metadata(channels=channels, vector_pairs=infer_vector_pairs(selected_names)))

    return Source(
        table,
        [f"{path.as_posix()}[{row}]" for row in range(frame_count)],
        iterate_frames,
        get_profile,
        preserve_order=True,
    )


def _convert_to_channels_last(array: np.ndarray, path: Path, options: ReaderOptions) -> np.ndarray:
    """Return `array` as (N, H, W, C), with three identical channels reduced to one."""
    array = np.asarray(array)
    check_pixels(path, int(np.prod(array.shape[1:])))
    if array.ndim == 3:
        return array[..., None]
    array = array if is_channels_last(array.shape, path, options) else np.moveaxis(array, 1, -1)
    if array.shape[-1] == 3 and all(
        (array[rows] == array[rows][..., :1]).all() for rows in iterate_block_slices(array.shape)
    ):
        options.add_note("The three channels are identical, so only the first is read.")
        return array[..., :1]
    return array


def _build_table(
    path: Path, arrays: Mapping[str, np.ndarray], frame_count: int, options: ReaderOptions
) -> pd.DataFrame:
    """Return a table of the `arrays` that have one value, or one one-hot row, per frame."""
    columns = {}
    for name, values in arrays.items():
        values = values[:, 0] if values.shape[1:] == (1,) else np.asarray(values)
        is_one_hot = (
            values.ndim == 2
            and values.dtype.kind in "biuf"
            and np.isin(values, (0, 1)).all()
            and (values.sum(axis=1) == 1).all()
        )
        is_column = is_one_hot or (values.ndim == 1 and values.dtype.kind in "biufSUM")
        column_name = _infer_column_name(name, values, bool(is_one_hot), len(arrays) == 1) if is_column else name
        if is_column and len(values) == frame_count:
            values = values.argmax(axis=1) if is_one_hot else values
            columns[column_name if column_name not in columns else name] = (
                np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
            )
        elif values.ndim in (1, 2) and (
            find_column_role(column_name) or column_name == "context" or "label" in name.lower()
        ):
            raise SerwedError(
                f"Array {name!r} has shape {values.shape}, but {path.name} has {frame_count} frames. "
                "Provide one value, or one one-hot row, per frame."
            )
        else:
            options.skipped.append((f"{path.name}: {name}", "array without one value per frame"))
    table = standardise_columns(pd.DataFrame(columns, index=range(frame_count)), {}, path, options)
    return table.assign(label=table["context"]) if "context" in table and not {"label", "wind"} & set(table) else table


def _infer_column_name(name: str, values: np.ndarray, is_one_hot: bool, is_only_array: bool) -> str:
    for keyword in ("context", "label"):
        if keyword in name.lower():
            return keyword
    is_unnamed = name.lower() == "y" or name.startswith("arr_") or (is_only_array and not find_column_role(name))
    return "label" if is_unnamed and (is_one_hot or values.dtype.kind in "iu") else name
