"""`study`: measure by cross-validation whether synthetic samples improve an estimator at the rare end."""

import json
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from serwed_jax.data.dataset import Dataset
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.estimator.regression import Estimator
from serwed_jax.formats.csv_tables import encode_csv
from serwed_jax.formats.datasets import load_dataset, load_real_data
from serwed_jax.ingest.tables.storm_lists import find_storm_file
from serwed_jax.report.pages import write_report_files
from serwed_jax.report.study_page import format_study_verdict, render_study_report
from serwed_jax.runtime.files import PathLike, expand_path, write_text
from serwed_jax.runtime.outputs import Output
from serwed_jax.runtime.records import get_versions
from serwed_jax.settings.config import Config, Settings, load_config
from serwed_jax.studies.arguments import (
    check_counts,
    collect_sources,
    require_target_condition,
    resolve_estimator,
    select_usable_rows,
    split_storms,
)
from serwed_jax.studies.arms import RECALIBRATED_ARM, list_cheap_arms, list_source_arms, select_arms
from serwed_jax.studies.cost import log_time_estimate
from serwed_jax.studies.design import StudyDesign
from serwed_jax.studies.directory import (
    PREDICTIONS_NAME,
    STUDY_FORMAT,
    copy_trained_settings,
    describe_estimator,
    open_study,
    peek_saved_plan,
    prefix_settings,
    restore_generator_settings,
)
from serwed_jax.studies.endpoint import Endpoint
from serwed_jax.studies.sources import SampleSource


def study(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    folds: int | None = None,
    holdout: PathLike | Sequence[str] | None = None,
    arms: Sequence[str] | str | None = None,
    seeds: int = 3,
    strong: float | None = None,
    target: str | None = None,
    rare_storms: int | None = None,
    sweep: Sequence[int] = (),
    config: PathLike | Config = "default",
    settings: Settings = (),
    steps: int | None = None,
    detector_steps: int | None = None,
    detector: Estimator | None = None,
    sources: Mapping[str, SampleSource] | None = None,
    diffusion: bool = True,
    force: bool = False,
) -> dict[str, Any]:
    """Compare estimators trained with and without synthetic samples, by cross-validation over storms.

    Each fold trains a generator on its training storms, then fits one estimator per arm and seed. An arm is one
    way to build the training set; a cheap arm is one that needs no generator. Repeat the call to resume.

    Args:
        data: a `Dataset` or its path, with single frames. Synthetic rows, and rows that lack their storm id or
            target, are excluded.
        out: the output directory, for `study.json`, `predictions.csv`, `report.html`, its `figures/` (PDF) and
            `tables/` (CSV), and the cached intermediate results.
        folds: the number of folds, at least 2. Every storm is tested in exactly one. Default: 3.
        holdout: in place of `folds`, the storms of a single test set, as in `train`.
        arms: the names of the arms to run, including a cheap one. Default: all.
        seeds: the number of estimators fitted per arm and fold.
        strong: the wind at which the rare end starts, in knots. Default: 96. Only for a wind target.
        target: the column to predict: "wind", or a column of classes, whose least frequent class is the rare
            one. Default: "wind" if the data has it, else "label".
        rare_storms: the maximum number of storms that reach the rare end in each fold's training set, to simulate
            scarce data. Default: all of them.
        sweep: further values of `rare_storms`, for the plot of the gain against them. Each repeats all the work.
        config: the generators' preset name, YAML file or `Config`, as in `train`.
        settings: overrides of `config`, as a mapping or as "name=value" strings.
        steps: the training steps of each generator. Overrides `config` and `settings`.
        detector_steps: the training steps of the built-in estimator in every arm. Default: each arm gets the best
            of 1,000 to 15,000 steps, on inner folds of each fold's training storms.
        detector: an estimator to use instead of the built-in one, with `fit(images, targets)` and
            `predict(images)` for images (N, H, W, C) in the data's units. Each arm and seed fits a deep copy.
        sources: additional generators, as name -> `source(training, directory)`, which returns an object with
            `sample_like(table, seed=)`. Each adds the arms "real + NAME" and "NAME only". Adding a source to a
            finished study reuses the cached results of the other arms.
        diffusion: if false, omit the built-in generator, so that only `sources` are compared with the cheap arms.
        force: delete an earlier study in `out` and start again.

    Returns:
        The content of `study.json`. `arms` maps each arm's name to its `scores`, its paired `differences` from
        `best_cheap_arm`, and its `outcome`, which is judged on the score named by `primary`. Each score has a
        `value` and a 95% bootstrap `interval` (None if too few storms reach the rare end). For a wind target, RMSE
        and bias are in knots. `verdict` and `notes` are lines of text, `folds` lists each fold's test storms, and
        `rare_storms` has the RMSE of each storm that reaches the rare end. An arm's `gains` are its relative
        reductions of the RMSE, and `gain_curve` has them for each number of strong training storms.

    Example:
        >>> class BrightnessRegressor:
        ...     def fit(self, images, targets):
        ...         self.coefficients = np.polyfit(images.mean(axis=(1, 2, 3), dtype=float), targets, 1)
        ...
        ...     def predict(self, images):
        ...         return np.polyval(self.coefficients, images.mean(axis=(1, 2, 3), dtype=float))
        >>> result = serwed_jax.study(
        ...     "storms.npz", "study", folds=2, seeds=1, detector=BrightnessRegressor(), diffusion=False
        ... )
        >>> result["primary"], result["frames"], len(result["folds"])
        ('rare_rmse', 192, 2)
        >>> list(result["arms"])
        ['real only', 'recalibrated', 'oversampling', 'classic augmentation', 'Gaussian samples']
    """
    out = expand_path(out)
    check_counts(folds, seeds, detector_steps, rare_storms, sweep)
    if folds is not None and holdout is not None:
        raise SerwedError("Give `folds` or `holdout`, not both.")
    input_paths = [
        expand_path(path) for path in (data, find_storm_file(holdout)) if not isinstance(path, Dataset | None)
    ]
    output = Output.claim_path(out, STUDY_FORMAT.output_kind, force, input_paths, resume=True)
    saved_plan, dataset = peek_saved_plan(output), load_real_data(load_dataset(data))
    endpoint = Endpoint.choose_target(dataset.table, target, strong)
    dataset, notes = select_usable_rows(dataset, endpoint)
    generator_config = load_config(load_config(config, settings), {} if steps is None else {"steps": steps})
    generator_config = restore_generator_settings(saved_plan, require_target_condition(generator_config, endpoint))
    storms, merged_storms, fold_splits = split_storms(dataset, endpoint, folds, holdout)
    is_version_1 = saved_plan.get("arms_version") == 1
    chooses_lengths = detector is None and detector_steps is None and not is_version_1
    estimator = resolve_estimator(detector, detector_steps, is_version_1, dataset)
    all_sources = collect_sources(sources or {}, copy_trained_settings(output, generator_config) if diffusion else None)
    cheap_arms = [*list_cheap_arms(estimator), RECALIBRATED_ARM]
    if "loss reweighting" not in cheap_arms and arms is None:
        notes.append("Loss reweighting was skipped: the estimator's fit() has no sample_weight parameter.")
    if merged_storms:
        notes.append(
            "These storms were merged into another storm with the same id or a duplicate frame: "
            f"{format_list(merged_storms)}."
        )
    arm_names = select_arms(arms, cheap_arms, all_sources)
    design = StudyDesign(
        dataset=dataset,
        storms=storms,
        endpoint=endpoint,
        folds=fold_splits,
        estimator=estimator,
        sources={name: source for name, source in all_sources.items() if set(list_source_arms(name)) & set(arm_names)},
        arm_names=arm_names,
        cheap_arms=[arm for arm in cheap_arms if arm in arm_names],
        seed_count=seeds,
        chooses_lengths=chooses_lengths,
        has_version_1_arms=is_version_1,
    )
    if sweep and max(sweep) > (available_count := min(design.count_rare_storms(None))):
        raise SerwedError(f"`sweep` asks for {max(sweep)} strong training storms, and a fold has {available_count}.")
    plan = {
        "data": dataset.fingerprint(),
        "folds": len(fold_splits),
        "holdout": None if holdout is None else sorted(set(storms[fold_splits[0].test])),
        "arms_version": 1 if is_version_1 else 2,
        "chooses_lengths": chooses_lengths,
        "rare_storms": rare_storms,
        "merged_storms": merged_storms,
    }
    plan |= describe_estimator(estimator) | endpoint.model_dump() | prefix_settings(generator_config.model_dump())
    with output.lock_in_place("study"):
        open_study(output, plan)
        jobs = {rare_storms: design.create_jobs(out, rare_storms)}
        jobs |= {count: design.create_jobs(out, count, f"-strong-{count}") for count in sweep if count != rare_storms}
        log_time_estimate([job for fold_jobs in jobs.values() for job in fold_jobs], generator_config)
        results = {count: [job.compute_predictions() for job in fold_jobs] for count, fold_jobs in jobs.items()}
        comparisons = {count: design.compare_arms(fold_results) for count, fold_results in results.items()}
        result = {
            "format_version": 1,
            "versions": get_versions(),
            "verdict": [],
            "notes": notes,
            "simulated": dataset.metadata.simulated,
            "endpoint": endpoint.model_dump() | {"name": endpoint.rare_name},
            "detector": "the built-in network" if chooses_lengths else plan["detector"],
            "seeds": seeds,
            "frames": len(dataset),
            "rare_storms_in_training": rare_storms,
            "folds": [
                {"test_storms": sorted(set(storms[fold.test])), "training_frames": len(job.experiment.training)}
                for fold, job in zip(fold_splits, jobs[rare_storms], strict=True)
            ],
            **comparisons[rare_storms],
            "gain_curve": _list_gains(design, comparisons),
        }
        result["verdict"] = format_study_verdict(result)
        write_text(out / "study.json", json.dumps(result, indent=2, allow_nan=False))
        predictions = {PREDICTIONS_NAME: encode_csv(design.tabulate_predictions(results[rare_storms]))}
        write_report_files(out, predictions | render_study_report(result))
    return result


def _list_gains(design: StudyDesign, comparisons: Mapping[int | None, dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the gains of each "real + SOURCE" arm, by the folds' mean number of strong training storms."""
    entries = [
        {
            "strong_storms": float(np.mean(design.count_rare_storms(count))),
            "arm": arm,
            "baseline": comparison["best_cheap_arm"],
            "gains": comparison["arms"][arm]["gains"],
        }
        for count, comparison in comparisons.items()
        for arm, _ in map(list_source_arms, design.sources)
        if arm in design.arm_names
    ]
    return sorted(entries, key=itemgetter("strong_storms"))
