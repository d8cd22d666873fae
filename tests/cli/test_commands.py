import json
from importlib.metadata import version

import jax
import pytest
from helpers import read_files, start_python, wait_for_process

import serwed_jax
from serwed_jax import Dataset


def test_help_loads_no_heavy_library():
    output = wait_for_process(start_python("-X", "importtime", "-m", "serwed_jax", "--help"))
    assert "Commands:" in output
    assert not {"jax", "numpy", "pandas", "pydantic"} & {
        line.rpartition("|")[2].strip() for line in output.splitlines()
    }


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("prepare absent --out a.zarr", "absent does not exist"),
        ("prepare empty --out a.zarr", "empty is empty"),
        ("prepare broken --out a.zarr", "broken image"),
        ("prepare {data} --out a.txt", "Cannot write the format .txt"),
        ("prepare {data} --out a.zarr --view 99", "--view must be from 1 to 16"),
        ("prepare {data} --out mine.npz", "--force"),
        ("prepare {data} --out broken --force", "not an earlier output"),
        ("prepare mine.npz --out mine.npz --force", "would destroy the input"),
        ("train {data} --out broken --force", "not an earlier output"),
        ("train {data} --out run --set learning_rate=1", "Did you mean lr"),
        ("train {data} --out run --config papr", "neither a file nor a preset"),
        ("train {data} --out run --steps 5 --minutes 5", "not both"),
        ("train {data} --out run --processes 2", "together"),
        ("train broken --out run", "serwed prepare"),
        ("sample {run} --out a.npz --label 9", "no training frames with label 9"),
        ("sample {run} --out a.npz --step 7", "no checkpoint at step 7"),
        ("sample empty --out a.npz", "is not a run"),
        ("evaluate --out report", "Give a run"),
        ("augment {run} --out a.npz -n 0", "-n must be"),
        ("study {data} --out study --strong 200", "0 storms reach the rare end"),
        ("study {data} --out study --folds 1", "--folds must be"),
        ("info mine.npz", "is not a dataset"),
    ],
)
def test_user_error_prints_at_most_two_lines_and_modifies_no_file(serwed, generator, data, tmp_path, command, cause):
    for name in ("empty", "broken"):
        (tmp_path / name).mkdir()
    for name in ("broken/a.jpg", "mine.npz"):
        (tmp_path / name).write_text("user data")
    original_files = read_files(tmp_path)
    message = serwed(*command.format(data=data, run=generator.run.path).split(), status=2).err
    assert cause in message
    assert len(message.splitlines()) <= 2
    assert read_files(tmp_path) == original_files


def test_info_describes_a_dataset_and_a_run(serwed, generator, data):
    assert "simulated" in serwed("info", data).out
    description = json.loads(serwed("info", data, "--json").out)
    assert (description["frames"], description["storms"], len(description["contexts"])) == (192, 12, 10)
    assert "Step 600 of 600, finished" in serwed("info", generator.run.path).out


def test_markup_and_control_characters_in_labels_are_not_interpreted(serwed, storms, tmp_path):
    serwed_jax.save_dataset(
        Dataset(storms.images[:2], storms.table[:2].assign(label=["[red]x[/blue]", "\x1b[2J"])), tmp_path / "a.npz"
    )
    printed = serwed("info", "a.npz").out
    assert "[red]x[/blue]" in printed
    assert "\x1b" not in printed


def test_compilation_cache_is_written_repaired_and_gives_the_same_samples(generator, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)

    def write_samples(name):
        printed = wait_for_process(
            start_python("-m", "serwed_jax", "sample", generator.run.path, "--wind", 60, "--out", tmp_path / name)
        )
        assert "Warning" not in printed
        return (tmp_path / name).read_bytes()

    expected = write_samples("compiled.npz")
    (entry,) = tmp_path.rglob("serwed_jax/*/*sample*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    assert write_samples("repaired.npz") == expected
    assert entry.stat().st_size > 100
    assert write_samples("cached.npz") == expected


def test_version_names_the_libraries_and_the_devices(serwed):
    printed = serwed("--version").out
    assert f"serwed_jax {version('serwed_jax')}" in printed
    assert f"jax {jax.__version__}" in printed
    assert f"1 x {jax.devices()[0].device_kind}" in printed


def test_device_out_of_memory_prints_no_traceback(serwed, data, monkeypatch):
    monkeypatch.setattr(serwed_jax, "train", lambda *_, **__: jax.numpy.ones((1 << 25, 1 << 25)).block_until_ready())
    assert "out of memory" in serwed("train", data, "--out", "run", status=2).err
