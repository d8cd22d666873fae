"""Read TCIR: a `matrix` of frames with four channels, and a pandas table `info` in one HDF5 file."""

import pickletools
from collections.abc import Sequence
from functools import partial

import h5py
import numpy as np
import pandas as pd

from serwed_jax.data.dataset import iterate_block_slices
from serwed_jax.data.metadata import Channel, Metadata
from serwed_jax.errors import SerwedError, suggest_name, summarise_error
from serwed_jax.formats.limits import check_pixels
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.grids.fields import BRIGHTNESS_LIMITS_KELVIN
from serwed_jax.ingest.grids.geometry import KM_PER_DEGREE
from serwed_jax.ingest.grids.values import mask_outside_limits
from serwed_jax.ingest.source import (
    FrameLoaders,
    ReaderOptions,
    Source,
    SourceProfile,
    join_sources,
    make_constant_loader,
)
from serwed_jax.ingest.tables.joining import attach_user_table
from serwed_jax.ingest.tables.quantities import standardise_columns

_make_brightness_channel = partial(Channel, units="K", bright_is_cold=False, limits=BRIGHTNESS_LIMITS_KELVIN)
_CHANNELS = {
    "IR1": _make_brightness_channel(name="infrared"),
    "WV": _make_brightness_channel(name="WV"),
    "VIS": Channel(name="VIS"),
    "PMW": Channel(name="PMW"),
}
_PIXEL_KM = round(0.07 * KM_PER_DEGREE, 3)
_WINDOW = 64  # about 500 km


def is_tcir_file(path: str) -> bool:
    try:
        with h5py.File(path, "r") as file:
            return "info/axis0" in file and getattr(file.get("matrix"), "shape", ())[3:] == (len(_CHANNELS),)
    except OSError:
        return False


def read_tcir(entries: Sequence[FileEntry], _table_entries: Sequence[FileEntry], options: ReaderOptions) -> Source:
    defaults = [key for name in options.default_variables for key, channel in _CHANNELS.items() if channel.name == name]
    names = [name.upper() for name in options.variables] or defaults or ["IR1"]
    for name in sorted(set(names) - set(_CHANNELS)):
        raise SerwedError(f"TCIR has no channel {name!r}. {suggest_name(name, _CHANNELS)}")
    return attach_user_table(join_sources([_read_file(entry, names, options) for entry in entries]), options)


def _read_file(entry: FileEntry, names: Sequence[str], options: ReaderOptions) -> Source:
    with h5py.File(entry.path, "r") as file:
        shape = file["matrix"].shape
        try:
            table = _read_info(file["info"], shape[0]).rename(columns={"ID": "storm"})
        except (ValueError, KeyError, IndexError, OSError) as error:
            if not options.table:
                raise SerwedError(
                    f"The table 'info' in {entry.name} cannot be read without unpickling ({summarise_error(error)}). "
                    "If you trust the file, export it with pandas.read_hdf(FILE, 'info').to_csv('info.csv'), and "
                    "pass that as `table`."
                ) from None
            table = pd.DataFrame(index=range(shape[0]))
    check_pixels(entry.name, int(np.prod(shape[1:])))
    channels = tuple(_CHANNELS[name] for name in names)
    profile = SourceProfile(
        Metadata(channels=channels, pixel_km=_PIXEL_KM, wind_minutes=1),
        _WINDOW,
        is_nominal=True,
        orientation="flipped: TCIR's first row is assumed to be south",
    )

    def iterate_frames() -> FrameLoaders:
        with h5py.File(entry.path, "r") as file:
            for rows in iterate_block_slices(shape):
                try:
                    planes = dict(zip(_CHANNELS, np.unstack(file["matrix"][rows][:, ::-1], axis=-1), strict=True))
                except OSError as error:
                    raise SerwedError(f"{entry.name} is corrupt ({summarise_error(error)}). Copy it again.") from error
                block = np.stack([mask_outside_limits(planes[name], _CHANNELS[name].limits) for name in names], axis=-1)
                yield from enumerate(map(make_constant_loader, block), rows.start)

    table = standardise_columns(table, {"Vmax": "kt"}, entry.name, options)
    frame_names = [f"{entry.name}[{row}]" for row in range(shape[0])]
    return Source(table, frame_names, iterate_frames, lambda _: profile, preserve_order=True)


def _read_info(group: h5py.Group, row_count: int) -> pd.DataFrame:
    """Read pandas' fixed format: blocks of columns, of which one is a pickled array of text."""
    columns: dict[str, np.ndarray] = {}
    for index in range(group.attrs["nblocks"]):
        names, values = group[f"block{index}_items"][()], group[f"block{index}_values"][()]
        if values.dtype == object:
            values = np.array(_list_pickled_items(values[0].tobytes()), object)
        columns |= dict(zip(map(bytes.decode, names), values.reshape(row_count, len(names)).T, strict=True))
    return pd.DataFrame(columns).infer_objects()


def _list_pickled_items(content: bytes) -> list[object]:
    """Return the literals in a pickle's list. It is only disassembled, so nothing in it is run."""
    items: list[object] = []
    memo: dict[object, object] = {}
    value, is_in_list = None, False
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = value
            continue
        value = memo[argument] if opcode.name.endswith("GET") else argument
        is_in_list |= opcode.name == "EMPTY_LIST"
        if is_in_list and value is not None and opcode.name != "FRAME":
            items.append(value)
    return items
