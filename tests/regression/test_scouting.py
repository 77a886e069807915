"""A dear search by the default model is made on a smaller basis first."""

import numpy as np

from jbayes._auto.sines import SineBox, _Need
from jbayes._auto.sizer import Region

FIRST = SineBox.first(Region((0, 1), np.zeros(2), np.ones(2)), 4096)
FULL = FIRST._replace(margin=np.full(2, 2.0), sizes=(56, 56))
FAINT = _Need(top=FULL.top / 2, reach=np.ones(2))


def test_a_scout_has_the_full_box_and_is_sent_once():
    scout = FIRST._scout(FULL, FAINT, rows=1130)
    assert scout.sizes == (32, 32)
    assert (scout.margin == FULL.margin).all()
    assert scout._scout(FULL, FAINT, rows=1130) is FULL


def test_no_scout_goes_where_a_search_is_cheap_or_rows_are_many():
    assert all(FIRST._scout(FULL, FAINT, rows) is FULL for rows in (300, 5000))
