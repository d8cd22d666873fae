"""Run the whole pipeline on simulated storms, without downloading data."""

from dataclasses import dataclass
from pathlib import Path

from serwed_jax.evaluation.evaluate import evaluate
from serwed_jax.formats.datasets import save_dataset
from serwed_jax.physics.simulation import simulate
from serwed_jax.runtime.files import PathLike, expand_path
from serwed_jax.runtime.outputs import Output
from serwed_jax.runtime.progress import logger
from serwed_jax.runtime.records import RecordFormat
from serwed_jax.settings.config import load_config
from serwed_jax.training.train import train
from serwed_jax.workflows.preparation import prepare

DEMO_FORMAT = RecordFormat(
    kind="demo",
    file_name="demo.json",
    # `simulated.zarr`, `run` and `report` have their own records.
    file_patterns=(r"(demo\.json|simulated\.npz|storms\.npz|storms\.png)",),
    unmarked_keys=("simulated",),
)
_SAMPLE_WINDS_KNOTS = (35, 65, 100, 140)
_TRAINING_SETTINGS = {"checkpoints": 4, "keep": "all", "validation_draws": 512, "holdout_fraction": 0.2}


@dataclass(frozen=True)
class DemoResult:
    run: Path
    picture: Path
    report: Path


def demo(out: PathLike = "serwed-demo", *, steps: int = 2000, force: bool = False) -> DemoResult:
    """Simulate and prepare storms, train on them, sample four wind speeds and write the scorecard.

    Args:
        out: the output directory.
        steps: the number of training steps.
        force: replace an earlier demo in `out`.

    Returns:
        A `DemoResult` with the paths of the `run` directory, the PNG grid of samples (`picture`) and the HTML
        scorecard (`report`).

    Example:
        >>> result = serwed_jax.demo("demo", steps=10)
        >>> result.run.name, result.picture.name, result.report.name
        ('run', 'storms.png', 'report.html')
    """
    out = expand_path(out)
    load_config(settings={"steps": steps})
    Output.claim_path(out, DEMO_FORMAT.output_kind, force).delete_earlier_files(DEMO_FORMAT.file_name)
    DEMO_FORMAT.write_record(out, {"simulated": True})
    logger.info("Simulating storms. They demonstrate the commands; the results do not apply to real cyclones.")
    save_dataset(simulate(), out / "simulated.npz")
    prepare(out / "simulated.npz", out / "simulated.zarr", force=force)
    generator = train(out / "simulated.zarr", out / "run", steps=steps, settings=_TRAINING_SETTINGS, force=force)
    samples = generator.sample(8, wind=_SAMPLE_WINDS_KNOTS)
    for file_name in ("storms.npz", "storms.png"):
        save_dataset(samples, out / file_name)
    evaluate(generator, out / "report", force=force)
    return DemoResult(out / "run", out / "storms.png", out / "report" / "report.html")
