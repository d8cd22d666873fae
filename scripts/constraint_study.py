"""Measure the effect of physical constraints in four arms: none, sampler guidance, a training penalty, and both."""

import argparse
from pathlib import Path

import serwed_jax
from serwed_jax.cli.printing import print_table
from serwed_jax.report.formatting import format_decimal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True, help="output directory; rerun to resume")
    parser.add_argument("--holdout", help="comma-separated ids of the held-out storms")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()

    def train_generator(name: str, penalties: list[str]) -> serwed_jax.Generator:
        settings = ["checkpoints=1", f"penalties={penalties}", *options.set]
        return serwed_jax.train(
            options.data, options.out / name, steps=options.steps, settings=settings, holdout=options.holdout
        )

    baseline = train_generator("plain", [])
    constraint_names = [str(law.name) for law in baseline.run.record.laws]
    if not constraint_names:
        raise SystemExit("No built-in constraint applies to this data.")
    penalised = train_generator("penalised", constraint_names)
    arms = {
        "neither": (baseline, []),
        "guidance": (baseline, constraint_names),
        "penalty": (penalised, []),
        "both": (penalised, constraint_names),
    }
    rows, score_names = [], ["lsd", "auc", "coverage", "reading_error"]
    for arm, (generator, constraints) in arms.items():
        metrics = serwed_jax.evaluate(generator, constraints=constraints)
        if not metrics["overall"]:
            raise SystemExit(" ".join(metrics["verdict"]))
        scores = metrics["overall"]["scores"]
        score_names = [name for name in score_names if name in scores]  # the AUC needs two held-out storms
        entries = [*metrics["residuals"], *(scores[name] for name in score_names)]
        rows.append(
            [arm, *(format_decimal(entry["samples"]["value"]) for entry in entries), " ".join(metrics["flags"])]
        )
    rows.append(["training frames", *(format_decimal(entry["real"]["value"]) for entry in entries), ""])
    print_table(["arm", *constraint_names, *score_names, "flags"], rows)


if __name__ == "__main__":
    main()
