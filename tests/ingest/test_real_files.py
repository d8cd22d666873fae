"""Check the readers on the publishers' original files, against independently read values."""

import h5py
import numpy as np
import pytest

import serwed_jax
from serwed_jax.metrics.gaussian import draw_gaussian_samples
from serwed_jax.metrics.spectra import compute_log_spectral_distance, compute_power_spectra
from serwed_jax.physics.structure import compute_structure_statistics


def prepare_dataset(source, directory, **options):
    return serwed_jax.load_dataset(serwed_jax.prepare(source, directory / "out.npz", force=True, **options).path)


def test_wind_class_counts_are_half_those_in_the_paper(real_data):
    summary = serwed_jax.info(real_data / "nasa-all-labels")
    assert [row["frames"] for row in summary["classes"]] == [39884, 20348, 6898, 3026, 101]
    assert [row["basin"] for row in summary["contexts"]] == sorted(row["basin"] for row in summary["contexts"])
    assert len(summary["contexts"]) == 10


def test_rapid_intensification_counts_match_reference_values(real_data):
    summary = serwed_jax.info(real_data / "nasa-all-labels")["rapid_intensification"]
    assert summary == {"known": 55129, "frames": 2620, "storms": 108}


def test_json_layouts_give_the_same_dataset(real_data, tmp_path):
    first, second = (prepare_dataset(real_data / "layouts" / name, tmp_path) for name in ("mlhub", "per-storm"))
    assert len(first) == 8
    assert first.fingerprint() == second.fingerprint()


def test_hursat_is_mirrored_to_the_northern_convention(real_data, tmp_path):
    path = next((real_data / "formats" / "hursat").glob("*.nc"))
    dataset = prepare_dataset(path, tmp_path, view=301, size=301)
    with h5py.File(path) as file:
        packed, latitudes, wind = file["IRWIN"], file["lat"][:], file["WindSpd"][0]
        kelvin = packed[0] * packed.attrs["scale_factor"] + packed.attrs["add_offset"]
    assert latitudes[0] < latitudes[-1] < 0  # the flip to north-up and the mirroring cancel
    np.testing.assert_allclose(dataset.images[0, ..., 0], np.where(kelvin > 100, kelvin, np.nan), atol=1e-3)
    assert dataset["wind"][0] == pytest.approx(wind)


def test_digital_typhoon_frames_match_the_best_track_and_have_northern_handedness(real_data, tmp_path):
    directory = real_data / "formats" / "digital-typhoon"
    dataset = prepare_dataset(directory, tmp_path, view=256, size=64)
    track_winds = {
        "".join(cells[:4]): float(cells[8])
        for cells in map(str.split, (directory / "jma" / "200717.tsv").read_text().splitlines())
    }
    track_winds["2007100419"] = 0  # interpolated against an unreported wind
    np.testing.assert_array_equal(dataset["wind"], [track_winds[name[:10]] or np.nan for name in dataset["id"]])
    assert 170 < dataset.images.min() < dataset.images.max() < 310
    assert compute_structure_statistics(dataset.images[..., 0], None, False)["handedness"].mean() > 0.05
    assert len(prepare_dataset(real_data / "formats" / "digital-typhoon-2023", tmp_path)) == 1


def test_reanalysis_with_several_fields_requires_variables(real_data, tmp_path):
    with pytest.raises(serwed_jax.SerwedError, match="`variables`"):
        prepare_dataset(real_data / "formats" / "reanalysis", tmp_path)


def test_log_spectral_distances_match_reference_values(real_data, tmp_path):
    dataset, rng = prepare_dataset(real_data / "nasa", tmp_path, view=16, size=16), np.random.default_rng(0)
    is_first_half = dataset.table["storm"].isin(sorted(set(dataset["storm"]))[::2]).to_numpy()
    first_half, second_half, strata = (
        dataset.images[is_first_half],
        dataset.images[~is_first_half],
        np.zeros(is_first_half.sum()),
    )
    noise = rng.normal(size=first_half.shape)
    comparisons = {
        0.5: (first_half, second_half),
        0.6: (draw_gaussian_samples(first_half, strata, strata, rng), second_half),
        1.2: (first_half + 5 * noise, second_half),
        4.2: (dataset.images[dataset["wind"] <= 45], dataset.images[dataset["wind"] > 110]),
        14.1: (noise * first_half.std(), second_half),
    }
    for expected, pair in comparisons.items():
        distance = compute_log_spectral_distance(*(compute_power_spectra(images).mean(axis=0) for images in pair))
        assert distance == pytest.approx(expected, abs=0.5, rel=0.2)
