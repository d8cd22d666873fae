import pytest

import serwed_jax


@pytest.mark.parametrize(("name", "value"), [("storms", 0), ("frames", -1), ("size", 2.5)])
def test_invalid_count_is_rejected(name, value):
    with pytest.raises(serwed_jax.SerwedError, match=f"`{name}` must be a positive integer, got {value}"):
        serwed_jax.simulate(**{name: value})
