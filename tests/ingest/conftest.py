import pytest

import serwed_jax


@pytest.fixture(name="prepare")
def make_prepare(tmp_path):
    def prepare_and_load(*sources, **options):
        result = serwed_jax.prepare(sources, tmp_path / "out.npz", force=True, **options)
        return serwed_jax.load_dataset(result.path), result

    return prepare_and_load
