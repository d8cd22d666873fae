import pytest

from serwed_jax import SerwedError
from serwed_jax.runs.log import read_log


def test_unterminated_last_line_is_ignored(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"step": 1}\n{"st')
    assert [entry["step"] for entry in read_log(tmp_path)] == [1]


@pytest.mark.parametrize("line", ['{"st', "3"])
def test_corrupt_line_is_an_error_that_names_the_file(tmp_path, line):
    (tmp_path / "log.jsonl").write_text(f'{line}\n{{"step": 1}}\n')
    with pytest.raises(SerwedError, match=r"log\.jsonl has a line that is not a JSON object"):
        read_log(tmp_path)
