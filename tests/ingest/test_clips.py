import pandas as pd
import pytest
from helpers import make_track, prepare_indexed_frames

from serwed_jax import SerwedError


@pytest.mark.parametrize("time_format", ["2020-09-14 {:02d}:00", "2020-09-14T{:02d}:00:02Z", "2020/9/14 {}:00"])
def test_prepare_builds_clips_from_timestamps_and_skips_gaps(tmp_path, time_format):
    table = pd.DataFrame(
        {"storm": "a", "ISO_TIME": [time_format.format(hour) for hour in (6, 0, 3, 12, 15)], "wind": 40}
    )
    dataset = prepare_indexed_frames(tmp_path, table, frames=2, every=3)
    assert dataset.images[:, :, 0, 0, 0].tolist() == [[1, 2], [2, 0], [3, 4]]
    assert dataset.metadata.clip_hours == 3


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (make_track([0, 6], [30, 40]), {"frames": 2}, "both `frames` and `every`"),
        (make_track([0, 6], [30, 40]), {"frames": 1, "every": 6}, "`frames` must be"),
        (make_track([0, 6], [30, 40]), {"frames": 2, "every": float("nan")}, "`every` must be"),
        (make_track([0, 6], [30, 40]), {"frames": 2, "every": 8}, "typically 6 h apart"),
        (
            pd.DataFrame({"storm": "a", "time": ["01/02/2020 00:00"] * 2}),
            {"frames": 2, "every": 6},
            "01 February 2020 or 02 January 2020",
        ),
    ],
)
def test_prepare_rejects_invalid_clip_requests(tmp_path, table, options, message):
    with pytest.raises(SerwedError, match=message):
        prepare_indexed_frames(tmp_path, table, **options)
