"""The short cut in asv's step detection."""

import pytest

from dsparity.asv_plugin import graphs


@pytest.mark.parametrize("values", [[], [None], [3], [0, 0, 0], [None, 2.5, None, 2.5, None], [1, 1, 1, 2, 2, 2]])
def test_it_finds_the_steps_that_asv_does(values):
    assert graphs.detect_steps(values, [None] * len(values)) == graphs._fit(values, [None] * len(values))
