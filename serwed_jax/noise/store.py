"""Write and read the paper's pre-generated noise: a chunked TensorStore array of shape (image, t, H, W, C)."""

import shutil
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import tensorstore as ts

from serwed_jax.data.dataset import Dataset, get_dimension_names
from serwed_jax.errors import SerwedError, summarise_error
from serwed_jax.formats.datasets import load_real_data
from serwed_jax.noise.keyed import compute_keyed_noise
from serwed_jax.noise.record import NOISE_FORMAT, StoreRecord
from serwed_jax.runtime.files import PathLike, expand_path
from serwed_jax.runtime.outputs import Output
from serwed_jax.runtime.progress import logger, show_progress
from serwed_jax.settings.config import Config, Settings, load_config

_SHARD_BYTES = 8 << 20
_CHUNK_BYTES = 10 << 10  # the unit of reads and checksums; smaller chunks would enlarge the shard indexes
_MAX_PENDING_WRITES = 4
_DISK_RESERVE_BYTES = 200 << 20


@dataclass(frozen=True)
class NoiseStore:
    """A complete noise store, open for reading."""

    path: Path
    record: StoreRecord
    array: ts.TensorStore

    @classmethod
    def open_store(cls, path: Path, expected: StoreRecord | None = None) -> Self:
        record = StoreRecord.read_record(path)
        if expected:
            record.require_match(expected, path)
        if not record.complete:
            raise SerwedError(
                f"The noise store {path} is unfinished: {record.images_written} of {record.shape[0]} images. "
                "Run `write_noise()` again with the same arguments to finish it."
            )
        try:
            array = ts.open(
                _make_tensorstore_spec(path) | {"fill_missing_data_reads": False}, read=True, shape=record.shape
            ).result()
        except ValueError as error:
            raise _make_damage_error(path, summarise_error(error)) from None
        shard_shape = np.array(array.chunk_layout.write_chunk.shape)
        shard_count = np.ceil(record.shape / shard_shape).prod()
        if sum(1 for _ in path.glob("c.*[0-9]")) < shard_count:
            raise _make_damage_error(path, "a shard file is missing")
        return cls(path, record, array)

    def read_tiles(self, rows: np.ndarray, timesteps: np.ndarray) -> np.ndarray:
        """Return the tile of each (row, t), where t starts at 1."""
        try:
            tiles = self.array.vindex[rows, timesteps - 1].read().result()
        except ValueError as error:
            raise _make_damage_error(self.path, summarise_error(error).partition(":")[0]) from None
        if np.isnan(tiles).any():
            raise _make_damage_error(self.path, "a chunk was never written")
        return tiles


def write_noise(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    config: PathLike | Config = "paper",
    settings: Settings = (),
    force: bool = False,
) -> StoreRecord:
    """Write a noise store with one standard normal tile per (frame, t), and per rotated twin if twins are enabled.

    Call it again with the same arguments to resume an interrupted write.

    Args:
        data: the training dataset, or its path. The store is valid only for this data.
        out: the directory of the store.
        config: a preset name, a YAML file or a `Config`. The store depends on `timesteps`, `rotation` and `noise_seed`.
        settings: overrides of `config`, as a mapping or as "key=value" strings.
        force: whether to replace an earlier noise store at `out` instead of resuming it.

    Returns:
        The store's record. Its `shape` is (images, timesteps, H, W, C), where images is twice the frame count with
        rotation=twins, and `size_bytes` is the size of the float32 values.

    Example:
        >>> record = serwed_jax.write_noise("storms.npz", "noise", settings={"timesteps": 4})
        >>> record.shape, record.complete
        ((384, 4, 16, 16, 1), True)
    """
    inputs = [] if isinstance(data, Dataset) else [expand_path(data)]
    output = claim_store(expand_path(out), force, inputs)
    dataset = load_real_data(data)
    return fill_store(
        output, StoreRecord.plan_store(dataset.images.shape, dataset.fingerprint(), load_config(config, settings))
    )


def claim_store(path: Path, force: bool = False, inputs: Sequence[Path] = ()) -> Output:
    return Output.claim_path(path, NOISE_FORMAT.output_kind, force, inputs, resume=True)


def fill_store(output: Output, expected: StoreRecord) -> StoreRecord:
    path = output.path
    is_resuming = (path / NOISE_FORMAT.file_name).exists() and not output.force
    record = StoreRecord.read_record(path) if is_resuming else expected
    record.require_match(expected, path)
    if record.complete:
        NoiseStore.open_store(path)
        logger.info(f"The noise store {path} is already complete.")
        return record
    logger.info(
        f"The noise store {path} takes {record.size_bytes / 1e9:.2f} GB: {' x '.join(map(str, record.shape))} float32."
    )
    _check_disk_space(path, record)
    with output.lock_in_place("noise writer"):
        if not is_resuming:
            output.delete_earlier_files(NOISE_FORMAT.file_name)
            record.write_record(path)
        try:
            return _write_shards(path, record)
        except ValueError as error:
            cause = "No space left on device" if "RESOURCE_EXHAUSTED" in str(error) else summarise_error(error)
            raise SerwedError(f"Cannot write {path}: {cause}. Fix the cause and run again to resume.") from None


def _check_disk_space(path: Path, record: StoreRecord) -> None:
    required_bytes = record.size_bytes * (1 - record.images_written / record.shape[0])
    free_bytes = shutil.disk_usage(
        next(directory for directory in (path, *path.absolute().parents) if directory.exists())
    ).free
    if required_bytes * 1.01 + min(required_bytes, _DISK_RESERVE_BYTES) > free_bytes:
        raise SerwedError(
            f"The noise store needs {required_bytes / 1e9:.2f} GB, but its disk has {free_bytes / 1e9:.2f} GB free. "
            "Write it elsewhere, or train with `settings={'noise': 'keyed'}`, which computes the same values instead."
        )


def _write_shards(path: Path, record: StoreRecord) -> StoreRecord:
    image_count, timestep_count, *tile_shape = record.shape
    shard_shape, chunk_shape = _compute_shard_layout(record.shape)
    metadata = {
        "shape": record.shape,
        "data_type": "float32",
        "fill_value": "NaN",  # so that an unwritten chunk cannot be mistaken for noise
        "dimension_names": ["image", "t", *get_dimension_names((image_count, *tile_shape))[1:]],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [
            {"name": "sharding_indexed", "configuration": {"chunk_shape": chunk_shape, "codecs": ["bytes", "crc32c"]}}
        ],
    }
    array = ts.open(_make_tensorstore_spec(path) | {"metadata": metadata}, create=True, open=True).result()

    @jax.jit
    def compute_shard(first_image: int, first_timestep: int) -> jax.Array:
        rows, timesteps = np.indices(shard_shape[:2]).reshape(2, -1)
        return compute_keyed_noise(
            record.seed, rows + first_image, timesteps + first_timestep + 1, tuple(tile_shape)
        ).reshape(shard_shape)

    pending_writes: deque[ts.WriteFutures] = deque()
    last_record_time = time.monotonic()
    with show_progress("Writing noise", image_count, record.images_written) as advance:
        for start_row in range(record.images_written, image_count, shard_shape[0]):
            end_row = min(start_row + shard_shape[0], image_count)
            for start_timestep in range(0, timestep_count, shard_shape[1]):
                target = array[start_row:end_row, start_timestep : min(start_timestep + shard_shape[1], timestep_count)]
                values = np.asarray(compute_shard(start_row, start_timestep))[: target.shape[0], : target.shape[1]]
                pending_writes.append(target.write(values, can_reference_source_data_indefinitely=True))
                if len(pending_writes) > _MAX_PENDING_WRITES:
                    pending_writes.popleft().result()
            if end_row == image_count or time.monotonic() - last_record_time > 2:
                while pending_writes:
                    pending_writes.popleft().result()
                record, last_record_time = record.model_copy(update={"images_written": end_row}), time.monotonic()
                record.write_record(path)
            advance(end_row - start_row)
    return record


def _compute_shard_layout(shape: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """Return the shapes of a shard (one file) and of a chunk within it."""
    image_count, timestep_count, *tile_shape = shape
    tile_bytes = 4 * int(np.prod(tile_shape))
    timesteps_per_chunk = min(timestep_count, max(1, _CHUNK_BYTES // tile_bytes))
    timesteps_per_shard = timesteps_per_chunk * min(
        -(-timestep_count // timesteps_per_chunk), max(1, _SHARD_BYTES // (timesteps_per_chunk * tile_bytes))
    )
    images_per_shard = min(image_count, max(1, _SHARD_BYTES // (timesteps_per_shard * tile_bytes)))
    return [images_per_shard, timesteps_per_shard, *tile_shape], [1, timesteps_per_chunk, *tile_shape]


def _make_tensorstore_spec(path: Path) -> dict[str, Any]:
    # Name the driver explicitly, so that a user's path is never parsed as a URL.
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{path.resolve()}/"}}


def _make_damage_error(path: Path, cause: str) -> SerwedError:
    return SerwedError(f"The noise store {path} is damaged ({cause}). Run `write_noise()` again with `force=True`.")
