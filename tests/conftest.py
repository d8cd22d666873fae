import gc
import os
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import jax
import pytest
from helpers import ROOT, TINY

import serwed_jax
from serwed_jax.cli import main

# The tests' networks are tiny, so compiling takes longer than running. `optimised` is for the others.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several processes share a GPU
jax.config.update("jax_num_cpu_devices", 1)  # whichever test comes first
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")
gc.set_threshold(50_000)  # tracing allocates many long-lived objects


def pytest_collection_modifyitems(items):
    """Run the short files last, so that all workers finish together."""
    items.sort(key=lambda item: item.path.parent.name in ("data", "ingest", "settings"))


@pytest.fixture(scope="session", autouse=True)
def enable_shared_compilation_cache(tmp_path_factory):
    """Many tests and their processes compile the same small steps."""
    directory = tmp_path_factory.getbasetemp()
    shared_directory = directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory
    settings = {
        "jax_compilation_cache_dir": str(shared_directory / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0.05,
        "jax_embedded_constants_max_bytes": 0,  # so that runs with different spectra and scalers share a program
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(name="optimised")
def enable_optimisation(monkeypatch):
    """Compile at the package's own optimisation level, for a test that spends its time running."""
    monkeypatch.delenv("XLA_FLAGS")


@pytest.fixture(name="storms", scope="session")
def simulate_storms():
    return serwed_jax.simulate(storms=12, frames=16, size=16)


@pytest.fixture(name="data", scope="session")
def save_storms(storms, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "simulated.npz"
    serwed_jax.save_dataset(storms, path)
    return path


@pytest.fixture(name="generator", scope="session")
def train_generator(data, tmp_path_factory):
    """Small, but trained long enough to follow the wind."""
    out = tmp_path_factory.mktemp("runs") / "run"
    return serwed_jax.train(
        data, out, steps=600, settings=TINY | {"checkpoints": 2, "keep": "all"}, holdout="sim000,sim001,sim002"
    )


@pytest.fixture(name="estimator", scope="session")
def fit_estimator(data, generator, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("XLA_FLAGS", raising=False)  # as `optimised` does
        return serwed_jax.fit_estimator(data, tmp_path_factory.mktemp("fits") / "estimator", run=generator, steps=80)


@pytest.fixture(name="real_data", scope="session")
def find_real_data():
    directory = Path(os.environ.get("SERWED_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("needs real storms: set SERWED_TEST_DATA to their directory")
    return directory


@pytest.fixture(name="serwed")
def make_command_runner(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert exit_info.value.code == status, printed.err
        return SimpleNamespace(out=printed.out, err=printed.err)

    return run_command
