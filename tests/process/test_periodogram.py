"""The peaks that are tried as seasons. Each costs a fit, so chance must bring few."""

import numpy as np
import pytest

from jbayes._auto.seasons import _peaks


@pytest.mark.parametrize("seed", range(8))
def test_a_long_walk_has_its_faint_weekly_wave_and_no_other_short_one(seed):
    rng, day = np.random.default_rng(seed), np.arange(300_000.0)
    y = rng.normal(size=len(day)).cumsum() + rng.normal(0, 0.5, len(day))
    waves = _peaks(day, y + 0.05 * np.sin(2 * np.pi * day / 7))
    assert [wave.period for wave in waves if wave.period < 1000] == pytest.approx([7], rel=1e-4)
