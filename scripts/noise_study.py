"""Compare the paper's fixed noise with fresh noise by per-class validation loss, cross-validated over strong storms.

Both arms use the same frames, noise levels and initial weights, so only the noise differs.
"""

import argparse
from pathlib import Path

import pandas as pd

import serwed_jax
from serwed_jax.data.labels import format_class_name, has_wind_class_labels
from serwed_jax.runs.log import read_log
from serwed_jax.studies.folds import make_folds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True, help="output directory; rerun to resume")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()

    dataset = serwed_jax.load_dataset(options.data)
    labels, losses = dataset.table["label"], {}
    is_rare = (labels == labels.value_counts().idxmin()).fillna(False).to_numpy(bool)
    for fold_number, fold in enumerate(make_folds(dataset["storm"], is_rare, options.folds), 1):
        for noise in ("fresh", "keyed"):
            shared_settings = ["noise_levels=grid", "checkpoints=1", "validation_draws=16384", *options.set]
            run = serwed_jax.train(
                options.data,
                options.out / f"fold-{fold_number}-{noise}",
                steps=options.steps,
                settings=[*shared_settings, f"noise={noise}"],
                holdout=sorted(set(dataset["storm"][fold.test])),
            ).run
            last_entry = read_log(run.path)[-1]
            losses[noise, f"fold {fold_number}"] = last_entry["validation_loss_by_class"] | {
                "all": last_entry["validation_loss"]
            }
    loss_table = pd.DataFrame(losses)
    loss_table = loss_table.rename(
        lambda label: label if label == "all" else format_class_name(label, has_wind_class_labels(dataset.table))
    )
    percent_change = (100 * (loss_table["keyed"] / loss_table["fresh"] - 1)).map("{:+.2f}%".format)
    print(
        percent_change.assign(fresh=loss_table["fresh"].mean(axis=1), fixed=loss_table["keyed"].mean(axis=1))
        .round(5)
        .to_string()
    )
    print("Each fold's column is the relative change in loss from fresh to fixed noise. Negative favours fixed.")


if __name__ == "__main__":
    main()
