"""A full disk, a read-only directory or SIGKILL leaves no partial output and modifies no existing file."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from helpers import TINY_FLAGS, read_files, start_python, wait_for_process

import serwed_jax

# Runs each command and prints its exit status. RLIMIT_FSIZE makes writes fail as they do on a full disk.
RUN_COMMANDS_SCRIPT = """
import json, resource, sys
import jax
from serwed_jax.cli import main
jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)  # the cache would write truncated entries
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
for command in json.loads(sys.argv[2]):
    try:
        main(command)
    except SystemExit as system_exit:
        print("status", system_exit.code, flush=True)
"""
# Sends itself SIGKILL at the rename that would publish an output.
KILL_ON_RENAME_SCRIPT = """
import os, pathlib, sys
from serwed_jax.cli import main
pathlib.Path.replace = pathlib.Path.rename = lambda *_: os.kill(os.getpid(), 9)
main(sys.argv[1:])
"""


@pytest.fixture(name="commands")
def make_commands(generator, data, tmp_path):
    run = generator.run.path
    study_flags = [
        "--folds",
        2,
        "--steps",
        1,
        "--detector-steps",
        1,
        "--arms",
        "real only,real + synthetic",
        *TINY_FLAGS,
    ]
    return {
        **{name: ["prepare", data] for name in ("a.npz", "a.nc", "a.zarr", "directory")},
        **{name: ["sample", run] for name in ("b.npz", "b.png")},
        "c.npz": ["augment", run, "-n", 4],
        "report": ["evaluate", run],
        "noise": ["noise", data],
        "run": ["train", data, "--steps", 1, *TINY_FLAGS],
        "study": ["study", data, *study_flags],
        "demo": ["demo"],
    }


def write_earlier_output(storms, path):
    """Write three frames, as an output of the kind that `commands` writes to `path`."""
    is_synthetic = {"b": [True] * 3, "c": [False, True, True]}.get(path.stem, False)
    serwed_jax.save_dataset(replace(storms[:3], table=storms.table[:3].assign(synthetic=is_synthetic)), path)


def assert_commands_fail_to_write(commands, output_directory, max_file_bytes=-1, prefix=()):
    command_lines = [
        [*map(str, command), "--out", str(output_directory / name), "--force"] for name, command in commands.items()
    ]
    output = wait_for_process(
        start_python(
            "-W", "ignore", "-c", RUN_COMMANDS_SCRIPT, max_file_bytes, json.dumps(command_lines), prefix=prefix
        )
    )
    assert output.count("status 2") == output.count("Error: Cannot write") == len(commands), output
    assert "Traceback" not in output


def test_full_disk_preserves_existing_outputs_and_leaves_new_ones_unfinished(commands, storms, tmp_path):
    for name in ("a.npz", "a.nc", "a.zarr", "directory", "b.npz", "b.png", "c.npz"):
        write_earlier_output(storms, tmp_path / name)
    files_before = read_files(tmp_path)
    # The limit is above the size of a run's records, and below the size of its weights.
    assert_commands_fail_to_write(commands, tmp_path, max_file_bytes=20_000)
    files_after = read_files(tmp_path)
    assert files_before.items() <= files_after.items()
    assert {path.parts[0] for path in files_after.keys() - files_before.keys()} <= {"noise", "run", "study", "demo"}
    assert not serwed_jax.info(tmp_path / "noise")["complete"]
    assert not serwed_jax.info(tmp_path / "run")["finished"]
    assert not (tmp_path / "study" / "study.json").exists()


def test_read_only_directory_fails_every_command_and_stays_empty(commands, tmp_path):
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.getuid() == 0 else []
    tmp_path.chmod(0o555)
    if prefix and (not shutil.which("setpriv") or subprocess.run([*prefix, "test", "!", "-w", tmp_path]).returncode):
        pytest.skip("cannot drop root's permission to write to a read-only directory")
    assert_commands_fail_to_write(commands, tmp_path, prefix=prefix)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.zarr", "b.npz", "c.npz", "report", "noise", "run", "study"])
def test_killed_command_preserves_existing_files_and_rerun_removes_staging_files(
    commands, storms, serwed, tmp_path, name
):
    command = [*commands[name], "--out", tmp_path / name]
    if "." in name:
        write_earlier_output(storms, tmp_path / name)
        command.append("--force")
    files_before = read_files(tmp_path)
    wait_for_process(start_python("-c", KILL_ON_RENAME_SCRIPT, *command), status=-9)
    visible_files = {
        path: content
        for path, content in read_files(tmp_path).items()
        if not any(part[0] == "." for part in path.parts)
    }
    assert visible_files == files_before
    serwed(*command, *(["--seeds", 1] if name == "study" else []))
    assert not list(tmp_path.rglob(".*partial*"))
