import numpy as np
import pytest
from helpers import TINY, flatten_weights, read_files

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.diffusion.schedule import compute_sampling_noise_levels
from serwed_jax.loop import runner

WINDS = [30, 70, 120]


@pytest.fixture(name="student", scope="module")
def distill_student(generator, tmp_path_factory):
    return serwed_jax.distill(generator.run.path, tmp_path_factory.mktemp("runs") / "student", steps=300)


def compute_rms_distance(first, second):
    return np.sqrt(np.mean((first.images - second.images) ** 2))


def test_student_reproduces_teacher_samples_from_unseen_noise(generator, student):
    steps = student.model.config.sampler_steps
    expected, truncated = (generator.sample(16, wind=WINDS, seed=5, sampler_steps=count) for count in (12, steps))
    assert compute_rms_distance(student.sample(16, wind=WINDS, seed=5), expected) < 0.5 * compute_rms_distance(
        truncated, expected
    )


def test_student_learns_its_teachers_guidance(generator, data, tmp_path):
    settings = {"guidance": 3, "lr": 8e-3}
    guided = serwed_jax.train(data, tmp_path / "guided", start_from=generator.run.path, steps=1, settings=settings)
    samples = serwed_jax.distill(tmp_path / "guided", tmp_path / "student", steps=300).sample(16, wind=WINDS)
    strong, plain = (guided.sample(16, wind=WINDS, sampler_steps=12, guidance=guidance) for guidance in (3, 1))
    assert compute_rms_distance(samples, strong) < 0.7 * compute_rms_distance(samples, plain)


def test_student_is_scored_on_its_teachers_unseen_storms(serwed, generator, student):
    assert serwed_jax.evaluate(student.run.path, "report")["held_out_storms"] == generator.run.record.held_out_storms
    assert "Distilled from" in serwed("info", student.run.path).out


def test_without_storm_ids_the_same_frames_stay_unseen(storms, tmp_path):
    frames = Dataset(storms.images, storms.table[["wind"]])
    with pytest.warns(serwed_jax.SerwedWarning):
        teacher = serwed_jax.train(frames, tmp_path / "teacher", steps=1, settings=TINY)
        student = serwed_jax.distill(tmp_path / "teacher", tmp_path / "student", data=frames, steps=1)
    assert teacher.run.held_out.any()
    np.testing.assert_array_equal(student.run.held_out, teacher.run.held_out)


def test_distilling_resumes_to_the_same_weights_and_does_not_modify_the_teacher(
    generator, student, tmp_path, monkeypatch
):
    teacher_files = read_files(generator.run.path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            runner.logger, "info", lambda line: line.startswith("Step") and 1 / 0
        )  # just after the first checkpoint
        serwed_jax.distill(generator.run.path, tmp_path / "student", steps=300)
    resumed = serwed_jax.distill(generator.run.path, tmp_path / "student", steps=300)
    np.testing.assert_array_equal(flatten_weights(resumed.weights), flatten_weights(student.weights))
    assert read_files(generator.run.path) == teacher_files


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sample {student} --out a.npz --sampler-steps 12", "use its teacher"),
        ("sample {student} --out a.npz --sampler ddim", "use its teacher"),
        ("sample {student} --out a.npz --guidance 2", "use its teacher"),
        ("sample {student} --out a.npz --constraint radial_structure", "use its teacher"),
        ("distill {teacher} --out again --set constraints=radial_structure", "constraints=none"),
        ("distill {student} --out again", "Start from its teacher"),
        ("train {data} --out again --from {student}", "Start from its teacher"),
        ("train {data} --out again --set loss=teacher", "serwed distill"),
        ("distill {teacher} --out again --sampler-steps 12", "--sampler-steps must be fewer"),
        ("distill {teacher} --out {teacher} --force", "input"),
        ("distill {teacher} --out {teacher}", "Cannot resume"),
    ],
)
def test_unsupported_student_operations_are_rejected(serwed, generator, student, data, command, cause):
    paths = {"student": student.run.path, "teacher": generator.run.path, "data": data}
    assert cause in serwed(*(word.format(**paths) for word in command.split()), status=2).err


def test_student_does_not_denoise_and_takes_no_other_data(generator, student, storms, tmp_path):
    with pytest.raises(SerwedError, match="To denoise, use its teacher"):
        student.denoise(storms.images[:1], 10)
    with pytest.raises(SerwedError, match="own dataset"):
        serwed_jax.distill(generator.run.path, tmp_path / "student", data=storms.select(np.arange(100)))


def test_noise_levels_of_saved_students_are_pinned():
    spectrum = np.array([0.05] * 9 + [18]) ** 2
    np.testing.assert_allclose(compute_sampling_noise_levels(1, spectrum), [1.25, 0], rtol=1e-5)
    np.testing.assert_allclose(compute_sampling_noise_levels(2, spectrum), [5, 10 ** (-7 / 6), 0], rtol=1e-5)
    np.testing.assert_allclose(
        compute_sampling_noise_levels(4, spectrum), [20, 2.19, 0.317, 10 ** (-4 / 3), 0], rtol=0.01
    )
