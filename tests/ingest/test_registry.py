from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import serwed_jax
from serwed_jax import SerwedError
from serwed_jax.data.metadata import Metadata
from serwed_jax.ingest.readers import registry
from serwed_jax.ingest.source import Source, SourceProfile


def is_text_frame_entry(entry):
    return entry.suffix == ".textframe"


def load_text_frame(path):
    return np.loadtxt(path)[..., None]


def read_text_frames(entries, _table_entries, _options):
    table = pd.DataFrame({"id": [Path(entry.name).stem for entry in entries]})
    loaders = [partial(load_text_frame, entry.path) for entry in entries]
    profile = SourceProfile(Metadata.create_generic(1))
    return Source(table, [entry.name for entry in entries], partial(enumerate, loaders), lambda _: profile)


def test_registered_reader_supplies_frames_and_rejects_unsupported_options(tmp_path, monkeypatch):
    reader = registry.ReaderSpec("text frames", is_text_frame_entry, read_text_frames, accepted_options=("variables",))
    monkeypatch.setattr(registry, "READERS", (*registry.READERS, reader))
    expected = np.random.default_rng(0).random((3, 8, 8), np.float32)
    (source_directory := tmp_path / "frames").mkdir()
    for index, frame in enumerate(expected):
        np.savetxt(source_directory / f"{index}.textframe", frame)

    result = serwed_jax.prepare(source_directory, tmp_path / "data.npz", variables=["ir"])
    np.testing.assert_array_equal(serwed_jax.load_dataset(result.path).images, expected[..., None])
    assert result.skipped == []

    with pytest.raises(SerwedError, match=r"`select` .*, but the sources are text frames"):
        serwed_jax.prepare(source_directory, tmp_path / "rejected.npz", select={"level": 850})
