"""Optimised random loop nests give what plain Python gives, whatever their dependences."""

import pytest
from random_nests import check_seed

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(100))
def test_optimised_nests_agree_with_python(seed, queue):
    check_seed(seed, queue)


@pytest.mark.parametrize("seed", range(5))
def test_untouched_nests_agree_with_python(seed, queue):
    check_seed(seed, queue, ["untouched"])
