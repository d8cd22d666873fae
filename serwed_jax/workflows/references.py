"""Read how earlier data was prepared, from its dataset or from a run or an estimator that was trained on it."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from serwed_jax.data.compatibility import require_compatible
from serwed_jax.data.dataset import Dataset, Stream
from serwed_jax.data.scaling import fit_scaler
from serwed_jax.errors import SerwedError
from serwed_jax.formats.datasets import is_dataset, open_stream
from serwed_jax.ingest.reference import Reference


def load_reference(path: Path) -> Reference:
    if is_dataset(path):
        stream = open_stream(path)
        metadata, shape = stream.metadata, stream.frame_shape
        scaler = fit_scaler([next(iter(stream.blocks))], metadata)
    else:
        from serwed_jax.estimator.record import ESTIMATOR_FORMAT, EstimatorRecord  # defers the import of JAX
        from serwed_jax.runs.record import RUN_FORMAT, Run

        if (path / ESTIMATOR_FORMAT.file_name).is_file():
            record = EstimatorRecord.read_directory(path)
            metadata, shape, scaler = record.metadata, record.frame_shape, record.scales.create_scaler()
        elif (path / RUN_FORMAT.file_name).is_file():
            run = Run.read_directory(path)
            metadata, shape, scaler = run.record.metadata, run.spectrum.shape, run.scaler
        else:
            raise SerwedError(f"`like` must be a dataset, a run or an estimator, and {path} is none. Check the path.")
    return Reference(metadata, shape[-3:], shape[0] if len(shape) == 4 else None, scaler)


def require_matching_stream(stream: Stream, reference: Reference, reference_name: object) -> Stream:
    """Return `stream`, after checking its metadata and the values of its first block."""
    first_block = next(blocks := iter(stream.blocks))
    shape = (*filter(None, [reference.clip_length]), *reference.frame_shape)
    frames, message_prefix = Dataset(first_block, metadata=stream.metadata), f"The frames do not match {reference_name}"
    require_compatible(frames, reference.metadata, shape, reference.scaler, message_prefix)
    return replace(stream, blocks=chain([first_block], blocks))
