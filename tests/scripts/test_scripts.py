import runpy
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY_FLAGS
from peers.referee import Quality, Referee
from peers.task import Recipe

from serwed_jax import load_config, save_dataset, simulate
from serwed_jax.diffusion.denoisers import make_gaussian_denoiser
from serwed_jax.networks.context_unet import ContextUnet
from serwed_jax.runtime.compiling import use_full_precision
from serwed_jax.training.task import build_diffusion_task


def run_script(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__")


def test_benchmark_times_each_noise_source(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "160")
    flags = "--size 4 --frames 80 --seconds 0.001 --rounds 1 --networks compact --precisions float32"
    run_script("benchmark.py", *flags.split(), monkeypatch=monkeypatch)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "compact" in line]
    assert [row[2] for row in rows] == ["fresh", "keyed", "stored"]
    assert all(float(row[4]) > 0 for row in rows)


def test_noise_study_reports_each_class(data, tmp_path, monkeypatch, capsys):
    run_script(
        "noise_study.py", data, "--out", tmp_path, "--steps", 5, "--folds", 2, *TINY_FLAGS, monkeypatch=monkeypatch
    )
    assert any(line.startswith("111-150 kt") and line.count("%") == 2 for line in capsys.readouterr().out.splitlines())


@pytest.mark.filterwarnings("ignore:wind .* outside the training range:serwed_jax.errors.SerwedWarning")
def test_constraint_study_has_a_row_for_each_arm(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "160")
    save_dataset(simulate(6, 24, 16, fields="wind"), tmp_path / "winds.npz")
    flags = ["--out", tmp_path, "--steps", 5, *TINY_FLAGS]
    run_script("constraint_study.py", tmp_path / "winds.npz", *flags, monkeypatch=monkeypatch)
    rows = {words[0]: words[1:] for line in capsys.readouterr().out.splitlines() if (words := line.split())}
    assert float(rows["guidance"][0]) < float(rows["neither"][0])
    assert float(rows["both"][0]) < float(rows["penalty"][0])


@pytest.mark.filterwarnings("ignore:wind .* outside the training range:serwed_jax.errors.SerwedWarning")
def test_commands_are_timed(data, monkeypatch, capsys):
    flags = ["--steps", 1, "--samples", 2, *TINY_FLAGS, "--skip", "noise", "distill", "edit", "augment", "evaluate"]
    run_script("time_commands.py", data, *flags, monkeypatch=monkeypatch)
    rows = [words for line in capsys.readouterr().out.splitlines() if len(words := line.split()) == 4]
    assert [row[0] for row in rows] == ["prepare", "info", "train", "sample"]


def test_gan_is_a_source_that_learns_the_datas_brightness(storms, tmp_path, optimised):
    gan = runpy.run_path(str(ROOT / "scripts" / "gan_study.py"))["Gan"](storms, tmp_path, steps=600)
    samples = gan.sample_like(storms.table, seed=0)
    assert samples.shape == storms.images.shape
    assert np.corrcoef(samples.mean(axis=0).ravel(), storms.images.mean(axis=0).ravel())[0, 1] > 0.7


def test_biharmonic_interpolation_restores_a_smooth_surface():
    rows, columns = np.indices((12, 12))
    images, is_missing = (rows**3 + 5.0 * rows * columns)[None, ..., None], np.zeros((12, 12), bool)
    is_missing[4:8, 3:9] = True
    interpolate = runpy.run_path(str(ROOT / "scripts" / "score_edits.py"))["interpolate_biharmonic"]
    np.testing.assert_allclose(interpolate(images, is_missing), images[:, is_missing])


def test_edit_scores_compare_fills_with_interpolation(generator, monkeypatch, capsys):
    run_script("score_edits.py", generator.run.path, "--frames", 2, monkeypatch=monkeypatch)
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if "RMSE" in line]
    assert 0.3 < errors[0] / errors[1] < 3


def test_edit_source_returns_a_frame_of_each_requested_wind(generator, storms):
    source = runpy.run_path(str(ROOT / "scripts" / "edit_study.py"))["EditSource"](generator, storms[60:61])
    own_wind = storms["wind"][60]
    edits = source.sample_like(pd.DataFrame({"wind": [own_wind, own_wind + 20, own_wind]}), seed=0)
    assert (edits.images == storms.images[60]).all(axis=(1, 2, 3)).tolist() == [True, False, True]


def test_peer_has_the_papers_layers():
    pytest.importorskip("diffusers")
    from peers.networks import PaperUnet

    inputs = np.zeros((1, 16, 16, 1)), np.zeros(1), np.zeros((1, 10))
    shapes = jax.eval_shape(ContextUnet(64, np.float32).init, jax.random.key(0), *inputs)
    parameters = PaperUnet(64, 16, 1, 10, 500).parameters()
    assert sorted(tensor.numel() for tensor in parameters) == sorted(leaf.size for leaf in jax.tree.leaves(shapes))


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_peer_validation_loss_matches_the_packages(generator, storms, prediction):
    torch = pytest.importorskip("torch")
    pytest.importorskip("diffusers")
    from peers.pytorch import Peer

    referee = Referee(storms, generator.run.record.held_out_storms)
    peer = Peer(referee.task, Recipe("diffusers", 8, 64, 0, depth=2, prediction=prediction))

    def apply_wiener_filter(images, timesteps, conditions):
        noise_levels = peer.noise_levels[timesteps]
        noisy = images * (1 + noise_levels**2).sqrt()
        inputs = noisy.permute(0, 2, 3, 1).cpu().numpy(), noise_levels.ravel().cpu().numpy(), None
        clean = use_full_precision(make_gaussian_denoiser(referee.run.spectrum))(*inputs)
        clean = torch.tensor(np.array(clean), device=noisy.device).permute(0, 3, 1, 2)
        noise = (noisy - clean) / noise_levels
        return noise if prediction == "epsilon" else (noise - noise_levels * clean) / (1 + noise_levels**2).sqrt()

    peer.predict_target = apply_wiener_filter
    config = load_config(generator.model.config, {"validation_draws": 2048})
    scores = build_diffusion_task(referee.run, storms, config).validation.compute_scores(generator.weights)
    assert peer.compute_validation_loss() == pytest.approx(scores["gaussian_loss"], rel=1e-3)


def test_equal_quality_allows_only_the_stated_margins():
    peer = Quality(lsd=0.3, auc=0.6, coverage=0.5)
    assert Quality(0.39, 0.61, 0.48).is_at_least(peer)
    assert not any(
        Quality(*worse).is_at_least(peer) for worse in [(0.41, 0.5, 0.6), (0.1, 0.63, 0.6), (0.1, 0.5, 0.47)]
    )
