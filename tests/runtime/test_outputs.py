"""A command deletes only the files of its own earlier output, and rejects an invalid output path up front."""

import errno
import fcntl
import json
import shutil
import socket
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, TINY_FLAGS, flatten_weights, read_files

import serwed_jax
from serwed_jax import SerwedError
from serwed_jax.formats import netcdf
from serwed_jax.formats.datasets import claim_dataset_output, write_stream
from serwed_jax.runs.record import RUN_FORMAT
from serwed_jax.runtime import files
from serwed_jax.runtime.files import write_text
from serwed_jax.runtime.outputs import Output

FOREIGN_RECORDS = ['{"format_version": 1, "name": "another tool"}', "[]", "not JSON", '{"serwed": "other kind"}']


@pytest.mark.parametrize("content", FOREIGN_RECORDS)
@pytest.mark.parametrize("force_flags", [[], ["--force"]])
@pytest.mark.parametrize(
    ("command", "record_name"),
    [
        ("train {data}", "run.json"),
        ("distill {run}", "run.json"),
        ("evaluate {run}", "metrics.json"),
        ("study {data}", "plan.json"),
        ("noise {data}", "noise.json"),
        ("demo", "demo.json"),
        ("prepare {data}", "serwed.json"),
    ],
)
def test_foreign_record_does_not_prove_ownership(
    serwed, generator, data, tmp_path, command, record_name, force_flags, content
):
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / record_name).write_text(content)
    (tmp_path / "foreign" / "results.txt").write_text("user data")
    files_before = read_files(tmp_path)
    arguments = command.format(data=data, run=generator.run.path).split()
    assert "not an earlier output" in serwed(*arguments, "--out", "foreign", *force_flags, status=2).err
    assert read_files(tmp_path) == files_before


def test_input_in_directory_with_foreign_record_is_preserved(serwed, data, tmp_path):
    shutil.copy(data, tmp_path / "data.npz")
    (tmp_path / "run.json").write_text("{}")
    files_before = read_files(tmp_path)
    serwed("train", "data.npz", "--out", ".", *TINY_FLAGS, status=2)
    assert read_files(tmp_path) == files_before


def add_user_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


def assert_user_files_exist(directory, names):
    assert [(directory / name).read_text() for name in names] == names


def test_forced_training_deletes_only_run_files(generator, data, tmp_path):
    run = shutil.copytree(generator.run.path, tmp_path / "run")
    names = ["notes.txt", "report/metrics.json", "samples/favourite.png", "checkpoints/600-copy/checkpoint.json"]
    add_user_files(run, names)
    assert (
        serwed_jax.train(
            data, run, steps=1, settings=TINY, holdout=generator.run.record.held_out_storms, force=True
        ).step
        == 1
    )
    assert_user_files_exist(run, names)
    assert serwed_jax.info(run)["checkpoints"] == [1]
    assert sorted(path.name for path in (run / "samples").iterdir()) == ["favourite.png", "step-0000001.png"]


@pytest.mark.parametrize("name", ["data.zarr", "data"])
def test_dataset_replacement_preserves_user_files_and_deletes_stale_files(storms, tmp_path, name):
    serwed_jax.save_dataset(storms.select(slice(5)), tmp_path / name)
    add_user_files(tmp_path / name, names := ["images/user.txt", "figures/a/b.txt"])
    smaller_dataset = serwed_jax.Dataset(storms.images[:2], storms.table[["wind"]][:2], storms.metadata)
    serwed_jax.save_dataset(smaller_dataset, tmp_path / name, force=True)
    serwed_jax.save_dataset(smaller_dataset, tmp_path / f"fresh-{name}")
    assert_user_files_exist(tmp_path / name, names)
    assert set(map(str, read_files(tmp_path / name))) == {*map(str, read_files(tmp_path / f"fresh-{name}")), *names}
    assert not list(tmp_path.glob(".*"))


def test_record_patterns_cannot_delete_files_outside_output_directory(generator, tmp_path):
    run = shutil.copytree(generator.run.path, tmp_path / "run")
    add_user_files(tmp_path, ["outside/a.txt"])
    (run / "link").symlink_to(tmp_path / "outside")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"files": [r"\.\./outside/a\.txt", r"link/a\.txt"]}))
    Output.claim_path(run, RUN_FORMAT.output_kind, True).delete_earlier_files("run.json")
    assert_user_files_exist(tmp_path, ["outside/a.txt"])


@pytest.mark.parametrize(
    "target", ["real.npz", "real.zarr", "real.png", "run/arrays.npz", "run/samples/step-0000600.png"]
)
@pytest.mark.parametrize("command", ["sample", "augment"])
def test_force_does_not_replace_output_of_another_kind(serwed, generator, storms, tmp_path, command, target):
    shutil.copytree(generator.run.path, tmp_path / "run")
    if target.startswith("real"):
        serwed_jax.save_dataset(storms.select(slice(4)), tmp_path / target)
    files_before = read_files(tmp_path)
    assert "not an earlier output" in serwed(command, "run", "--force", "--out", target, status=2).err
    assert read_files(tmp_path) == files_before


@pytest.mark.parametrize("name", ["a.npz", "a.nc", "a.zarr", "a", "a.png"])
def test_force_replaces_earlier_samples(generator, tmp_path, name):
    serwed_jax.sample(generator, tmp_path / name, 2, wind=100)
    files_before = read_files(tmp_path)
    serwed_jax.sample(generator, tmp_path / name, 2, wind=100, seed=1, force=True)
    files_after = read_files(tmp_path)
    assert files_after.keys() == files_before.keys()
    assert files_after != files_before


def test_evaluate_preserves_concurrently_created_directory_and_its_own_report(generator, tmp_path, monkeypatch):
    def write_report_during_another_write(directory, *_):
        add_user_files(tmp_path, ["report/foreign.txt"])
        (directory / "report.html").write_text("the page")

    monkeypatch.setattr("serwed_jax.evaluation.evaluate.write_scorecard_report", write_report_during_another_write)
    with pytest.raises(SerwedError, match="written by another process") as error:
        serwed_jax.evaluate(generator, tmp_path / "report")
    assert_user_files_exist(tmp_path, ["report/foreign.txt"])
    (fallback_path,) = tmp_path.glob("report-*")
    assert str(fallback_path) in str(error.value)
    assert (fallback_path / "report.html").read_text() == "the page"


def test_new_staging_directory_is_not_removed_as_stale_before_it_is_locked(tmp_path, monkeypatch):
    make_directory, target = tempfile.mkdtemp, tmp_path / "a.txt"
    other_writer = threading.Thread(target=write_text, args=[target, "other"])

    def start_other_writer(**options):
        monkeypatch.undo()
        directory = make_directory(**options)
        other_writer.start()
        other_writer.join(0.3)  # it must wait for this writer
        assert Path(directory).is_dir()
        return directory

    monkeypatch.setattr(tempfile, "mkdtemp", start_other_writer)
    write_text(target, "first")
    other_writer.join()
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("force", [False, True])
def test_concurrent_writes_to_one_output_preserve_every_result(storms, tmp_path, force):
    if force:
        serwed_jax.save_dataset(storms, tmp_path / "a.npz")
    outputs, errors = [claim_dataset_output(tmp_path / "a.npz", "dataset", force) for _ in range(4)], []

    def publish_rows(index):
        try:
            write_stream(storms.select(slice(index + 1)).stream(), outputs[index])
        except SerwedError as error:
            errors.append(error)

    threads = [threading.Thread(target=publish_rows, args=[index]) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 3
    assert sorted(len(serwed_jax.load_dataset(path)) for path in tmp_path.iterdir()) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "command", ["prepare {data}", "sample {run}", "evaluate {run}", "augment {run}", "train {data}"]
)
def test_unwritable_output_is_rejected_before_data_is_read(serwed, generator, data, tmp_path, monkeypatch, command):
    (tmp_path / "file").write_text("not a directory")
    monkeypatch.setattr("serwed_jax.formats.npz.read_stream", lambda *_: pytest.fail("the data was read"))
    arguments = command.format(data=data, run=generator.run.path).split()
    assert "Cannot write file/out" in serwed(*arguments, "--out", "file/out", status=2).err


def test_run_loads_from_path_with_glob_characters_and_after_move(generator, data, tmp_path):
    holdout = generator.run.record.held_out_storms
    trained = serwed_jax.train(data, tmp_path / "exp[1] #2?" / "run", steps=1, settings=TINY, holdout=holdout)
    moved_path = trained.run.path.rename(tmp_path / "moved")
    np.testing.assert_array_equal(
        flatten_weights(serwed_jax.load(moved_path).weights), flatten_weights(trained.weights)
    )
    copied_path = shutil.copytree(generator.run.path, tmp_path / "exp[2]" / "run")
    np.testing.assert_array_equal(
        flatten_weights(serwed_jax.load(copied_path).weights), flatten_weights(generator.weights)
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_netcdf_writer_raises_deferred_write_error(storms):
    with pytest.raises(OSError, match="No space left"):
        netcdf.write_stream(storms.stream(), "/dev/full", {})


def test_lock_without_flock_reports_active_lease_and_acquires_expired_lease(storms, tmp_path, monkeypatch):
    def raise_enosys(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_enosys)
    monkeypatch.setattr(files, "_LEASE_SECONDS", 0.6)
    with files.lock_directory(tmp_path, "trainer"):
        (lease_path,) = tmp_path.glob("*lease")
        lease_text = lease_path.read_text()
        with (
            pytest.raises(SerwedError, match=f"holds the lock {lease_path}"),
            files.lock_directory(tmp_path, "trainer"),
        ):
            pass
    assert socket.gethostname() in lease_text
    lease_path.write_text(lease_text.replace(socket.gethostname(), "another-node"))
    with files.lock_directory(tmp_path, "trainer"):
        assert "another-node" not in lease_path.read_text()
        serwed_jax.save_dataset(storms, tmp_path / "a.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".lock", "a.npz"]
