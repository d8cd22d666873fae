"""Read datasets that serwed wrote, so that they can be joined, cropped, resampled or relabelled."""

from collections.abc import Sequence
from pathlib import Path

from serwed_jax.errors import SerwedError
from serwed_jax.formats.datasets import open_stream
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.source import (
    FrameLoaders,
    ReaderOptions,
    Source,
    SourceProfile,
    join_sources,
    make_constant_loader,
)
from serwed_jax.ingest.tables.joining import attach_user_table


def read_datasets(entries: Sequence[FileEntry], _table_entries: Sequence[FileEntry], options: ReaderOptions) -> Source:
    return attach_user_table(join_sources([_read_dataset(Path(entry.path)) for entry in entries]), options)


def _read_dataset(path: Path) -> Source:
    stream = open_stream(path)
    if len(stream.frame_shape) != 3:
        raise SerwedError(f"{path} contains clips, but `prepare()` reads single frames. Use the dataset directly.")

    def iterate_frames() -> FrameLoaders:
        for rows, block in open_stream(path).iterate_indexed_blocks():
            yield from enumerate(map(make_constant_loader, block), rows.start)

    frame_names = [f"{path.name}[{row}]" for row in range(len(stream.table))]
    profile = SourceProfile(stream.metadata, size=min(stream.frame_shape[:2]), orientation="as prepared")
    return Source(stream.table, frame_names, iterate_frames, lambda _: profile, preserve_order=True, is_prepared=True)
