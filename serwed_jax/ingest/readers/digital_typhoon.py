"""Read Digital Typhoon (National Institute of Informatics): one HDF5 file per frame, one best track per storm."""

import io
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from serwed_jax.data.metadata import Channel, Metadata
from serwed_jax.errors import SerwedError, format_list, summarise_error
from serwed_jax.formats.limits import MAX_PIXELS
from serwed_jax.ingest.files import FileEntry, iterate_contents
from serwed_jax.ingest.grids.values import mask_outside_limits
from serwed_jax.ingest.source import FrameLoaders, ReaderOptions, Source, SourceProfile
from serwed_jax.ingest.tables.reader import read_table, read_user_table

_CHANNEL = Channel(name="infrared", units="K", bright_is_cold=False, limits=(160, 320))
_PIXEL_KM = 2500 / 512
_WINDOW = 104  # about 500 km
_IMAGE_KEYS = ("Data", "Infrared", "infrared")  # by release, newest first
_DATE_COLUMNS = ["year", "month", "day", "hour"]
_TSV_HEADER = "\t".join([*_DATE_COLUMNS, "grade", "lat", "lon", "pressure", "wind", "intp"]).encode()


def read_digital_typhoon(
    entries: Sequence[FileEntry], table_entries: Sequence[FileEntry], options: ReaderOptions
) -> Source:
    files = pd.DataFrame(
        [Path(entry.name).stem.split("-", 2) for entry in entries], columns=["time", "storm", "suffix"]
    )
    files["storm"] = [_make_storm_id(entry.name, number) for entry, number in zip(entries, files["storm"], strict=True)]
    files[["satellite", "band"]] = files.pop("suffix").str.extract(r"^(.*?)(?:-(\d))?$").fillna("1")
    bands = _choose_bands(sorted(set(files["band"])), options)
    entry_indices = _group_files_by_frame(files, bands, entries, options)
    table = files.loc[entry_indices[:, 0], ["storm", "time"]].reset_index(drop=True)
    frame_names = [entries[index].name for index in entry_indices[:, 0]]
    table = table.assign(
        id=[Path(name).stem for name in frame_names],
        time=pd.to_datetime(table["time"], format="%Y%m%d%H", errors="coerce"),
    )
    channels = tuple(_CHANNEL.model_copy(update={} if band == "1" else {"name": f"infrared_{band}"}) for band in bands)
    metadata = Metadata(channels=channels, pixel_km=_PIXEL_KM, wind_minutes=None if options.table else 10)
    profile = SourceProfile(metadata, _WINDOW, is_nominal=True, orientation="north up, as published")

    def iterate_frames() -> FrameLoaders:
        readers = [iterate_contents([entries[index] for index in indices]) for indices in entry_indices.T]
        pending: dict[int, dict[int, Callable[[], bytes]]] = {}  # the bands' archives may differ in order
        for items in zip(*readers, strict=True):
            for band_index, (row, read_bytes) in enumerate(items):
                pending.setdefault(row, {})[band_index] = read_bytes
                if len(pending[row]) == len(bands):
                    yield row, partial(_read_frame, [read for _, read in sorted(pending.pop(row).items())])

    return Source(_attach_tracks(table, table_entries, options), frame_names, iterate_frames, lambda _: profile)


def _make_storm_id(file_name: str, number: str) -> str:
    """The Australian region's storms are numbered like the western Pacific's, so they get a prefix."""
    return f"AU{number}" if re.search(r"(^|/)AU/", file_name) else number


def _choose_bands(available: list[str], options: ReaderOptions) -> list[str]:
    defaults = [name for name in options.default_variables if name.startswith("infrared")]
    bands = [re.sub(r"\D", "", name) or name.replace("infrared", "1") for name in options.variables or defaults]
    for band in sorted(set(bands) - set(available)):
        raise SerwedError(f"The Digital Typhoon frames have no channel {band!r}, only {format_list(available)}.")
    return bands or available[:1]


def _group_files_by_frame(
    files: pd.DataFrame, bands: list[str], entries: Sequence[FileEntry], options: ReaderOptions
) -> np.ndarray:
    """Return the index in `entries` of each complete frame's file for each of `bands`."""
    keys = ["storm", "time", "satellite"]
    indices = files.reset_index().drop_duplicates([*keys, "band"]).pivot(index=keys, columns="band", values="index")
    if not (indices := indices[bands].dropna().to_numpy(int)).size:
        raise SerwedError(f"No Digital Typhoon frame has all of the channels {format_list(bands)}.")
    for index in np.setdiff1d(files.index, indices):
        is_selected = files["band"][index] in bands
        reason = (
            "repeated, or without the other channels" if is_selected else "a channel that `variables` does not name"
        )
        options.skipped.append((entries[index].name, reason))
    return indices


def _attach_tracks(table: pd.DataFrame, entries: Sequence[FileEntry], options: ReaderOptions) -> pd.DataFrame:
    tracks, storms = [], set(table["storm"])
    if (user_table := read_user_table(options)) is not None:
        tracks.append(_clean_track(user_table, str(options.table)))
    for entry in entries if options.table is None else ():
        if _make_storm_id(entry.name, Path(entry.name).stem) in storms:
            tracks.append(_clean_track(_read_track(entry, options), entry.name))
        else:
            options.skipped.append((entry.name, "best track of a storm with no frames"))
    if tracks:
        rows = pd.concat(tracks).groupby(["storm", "time"])  # each channel has its own copy of a track
        is_conflicting = (rows.nunique() > 1).any(axis=1)
        options.skipped.extend(
            (f"{storm} {time}", "best-track hour with conflicting values")
            for storm, time in is_conflicting.index[is_conflicting]
        )
        table = table.merge(rows.first()[~is_conflicting].reset_index(), "left", on=["storm", "time"])
    if untracked_count := len(table) - (table["track_start"].count() if tracks else 0):
        options.add_note(f"{untracked_count} frames have no best-track row, so their wind is missing.")
    if tracks:
        table["relative_time"] = (table["time"] - table.pop("track_start")).dt.total_seconds()
    return table


def _read_track(entry: FileEntry, options: ReaderOptions) -> pd.DataFrame:
    content = entry.read_bytes()
    if entry.suffix == ".tsv" and content[:1].isdigit():  # the first release has no header
        rows = (b"\t".join([*cells[:9], cells[-1]]) for line in content.splitlines() if (cells := line.split()))
        entry = entry._replace(content=b"\n".join([_TSV_HEADER, *rows]))
    return read_table(entry, options)


def _clean_track(track: pd.DataFrame, name: str) -> pd.DataFrame:
    """Add 'track_start', and mask what was not reported. The storm id defaults to the stem of the file `name`."""
    if "time" not in track or track["time"].dtype.kind != "M":
        raise SerwedError(
            f"{name} is not a Digital Typhoon best track: it needs 'year', 'month', 'day' and 'hour' columns."
        )
    track = track.drop(columns=[*_DATE_COLUMNS, "id"], errors="ignore").sort_values("time", kind="stable")
    track["storm"] = track.get("storm", _make_storm_id(name, Path(name).stem))
    track["track_start"] = track.groupby("storm")["time"].transform("min")
    label_names = track.select_dtypes("number").columns.difference(["lat", "lon"])
    track[label_names] = track[label_names].mask(track[label_names] == -1)
    if "intp" in track:  # the publisher interpolates hourly values against an unreported 0 or -1
        for column, values in track.filter(["wind", "pressure"]).items():
            is_unreported = values.isna().astype(float).where(track["intp"] == 0).groupby(track["storm"])
            track[column] = values.mask((is_unreported.ffill() == 1) | (is_unreported.bfill() == 1))
    return track


def _read_frame(band_readers: Sequence[Callable[[], bytes]]) -> np.ndarray:
    planes = []
    try:
        for read_bytes in band_readers:
            with h5py.File(io.BytesIO(read_bytes()), "r") as file:
                image = next((file[key] for key in _IMAGE_KEYS if key in file), None)
                if getattr(image, "ndim", 0) != 2 or image.size > MAX_PIXELS:  # type: ignore[union-attr]
                    raise ValueError("no 2-D infrared image within the pixel limit")
                planes.append(mask_outside_limits(image[()], _CHANNEL.limits))  # type: ignore[index]
    except OSError as error:
        raise ValueError(f"invalid HDF5: {summarise_error(error).split(' (')[0]}") from None
    return np.stack(planes, axis=-1)
