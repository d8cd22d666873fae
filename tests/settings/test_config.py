from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax import Config, SerwedError, load_config


def load_bytes(directory, content):
    (directory / "custom.yaml").write_bytes(content)
    return load_config(directory / "custom.yaml")


def test_paper_preset_has_the_published_values():
    expected = {
        "network": "context_unet", "widths": (64,), "timesteps": 500, "beta_first": 1e-4, "beta_last": 0.02,
        "batch_size": 64, "epochs": 120, "steps": None, "optimiser": "adam", "lr": 1e-4, "lr_final_ratio": 0.01,
        "adam_beta2": 0.999, "weight_decay": 0, "ema_decay": 0.995, "context_dropout": 0.1, "noise": "stored",
        "rotation": "twins", "checkpoint_epochs": 4, "keep": "all", "scaler": "pixel", "sampler": "ddpm", "guidance": 1,
    }  # fmt: skip
    assert load_config("paper").model_dump(include=set(expected)) == expected


def test_settings_override_the_file_which_overrides_its_preset(tmp_path):
    (tmp_path / "custom.yaml").write_text("preset: paper\nlr: 0.5\nbatch_size: 7\n")
    config = load_config(tmp_path / "custom.yaml", ["lr=0.25", "steps=9"])
    assert (config.lr, config.batch_size, config.network, config.steps, config.epochs) == (
        0.25,
        7,
        "context_unet",
        9,
        None,
    )


@pytest.mark.parametrize(
    "content",
    [b"lr: 1e-4\nseed: 010", b"\xef\xbb\xbflr: 0.0001\r\nseed: 10\r\n", b"# mine\n\nlr: '1E-4'\nseed: 10 # ten"],
)
def test_formatting_variants_give_the_same_config(tmp_path, content):
    assert load_bytes(tmp_path, content) == load_config(settings={"lr": 1e-4, "seed": 10})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"batchsize: 4", "Did you mean batch_size"),
        (b"lr: 0,001", "lr cannot be 0,001"),
        (b"lr: .nan", "lr cannot be"),
        (b"lr: 1\nlr: 2", "lr is set twice"),
        (b"lr:1", "space after the colon"),
        (b"", "must hold one"),
        (b"seed: yes", "not a boolean"),
        (b"lr: [1", "line 1 is not valid YAML"),
        (b"lr: !!python/object/apply:os.getcwd []", "tags are not read"),
        (b"a: &a [1]\nb: [*a, *a]", "aliases"),
        pytest.param(b"lr: " + b"[" * 20_000, "deeper than the limit", id="nested"),
        pytest.param(b"#" * 200_000, "over the limit", id="large"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, cause):
    with pytest.raises(SerwedError, match=cause):
        load_bytes(tmp_path, content)


@given(
    st.binary()
    | st.builds("{}: {}".format, st.sampled_from([*Config.model_fields, "preset"]), st.text("01.-e[]{},: ax~")).map(
        str.encode
    )
)
def test_any_file_gives_a_config_or_a_serwed_error(tmp_path_factory, content):
    with suppress(SerwedError):
        assert isinstance(load_bytes(tmp_path_factory.getbasetemp(), content), Config)
