import pytest


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sample {run} --guidance 1e30", "guidance cannot be 1e+30"),
        ("sample {run} --guidance nan", "guidance cannot be nan"),
        ("sample {run} --wind 1e9", "at most 300"),
        ("evaluate --samples {data} --data {data} --step last", "no run is given"),
        ("sample {run} --colormap rainbow", "--colormap"),
        ("evaluate {run} --strong 0", "--strong must be above 0"),
        ("prepare {data} --select level=850", "--select"),
        ("prepare {data} --channel-axis 1", "--channel-axis"),
        ("prepare {data} --bright-is-warm", "--bright-is-warm contradicts the source"),
        ("prepare {data} --pixel-km 4", "--pixel-km 4 contradicts the source"),
        ("train {data} --holdout storms.txt", "--holdout names storms.txt, which is neither a file nor a storm"),
        ("train {data} --from {run} --set clip=training", "has clip=limits"),
        ("study {data} --target ocean --strong 100", "--strong is a wind"),
        ("noise {data} --figure figure.pdf", "must end in .png"),
    ],
)
def test_impossible_or_inapplicable_option_is_rejected(serwed, generator, data, tmp_path, command, cause):
    assert cause in serwed(*command.format(data=data, run=generator.run.path).split(), "--out", "out", status=2).err
    assert not list(tmp_path.iterdir())
