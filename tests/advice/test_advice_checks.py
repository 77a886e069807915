"""The errors of checks and of cross-validation, and their advice."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from advice import refused, unmet

import jbayes as jb
from jbayes.basis import Categorical, Constant, Linear

pytestmark = pytest.mark.slow

COVERS = ("_api/check.py", "_api/cross_validation.py", "_api/folds.py")
X, LINE = np.linspace(0, 1, 12), Constant() + Linear()
Y, GROUPS = X + 0.01 * np.cos(99 * X), np.arange(12) // 4


def predicts_well(*arguments, **options):
    return jb.cross_validate(*arguments, **options).rmse < 0.1


def test_folds():
    with refused("leave one of them out"):
        jb.cross_validate(X, Y, LINE, folds=3, blocks=3, groups=GROUPS)
    assert predicts_well(X, Y, LINE, folds=3, blocks=3)
    with refused("give one label for each"):
        jb.cross_validate(X, Y, LINE, folds=3, groups=GROUPS[1:])
    with refused("ask for fewer folds, or give more groups"):
        jb.cross_validate(X, Y, LINE, groups=GROUPS)
    assert predicts_well(X, Y, LINE, folds=3, groups=GROUPS)
    assert predicts_well(X, Y, LINE, groups=np.arange(12) // 2)


def test_a_fold_that_holds_a_whole_level():
    model = {"basis": Categorical(), "folds": 3, "groups": GROUPS, "noise_variance": 1.0}
    with refused("Without fold 0", jb.SingularError) as caught:
        jb.cross_validate(GROUPS, Y, prior=jb.prior.Flat(), **model)
    assert "proper prior" in str(caught.value)
    assert jb.cross_validate(GROUPS, Y, prior=jb.prior.Isotropic(1.0), **model).coverage == 1


def test_a_plot_of_rows_with_no_score():
    y = np.where(X == 0, np.nan, Y)
    check = jb.fit(X, y, LINE).check(X, y)
    with refused("choose other values for at"):
        check.plot(at={"x": 0})
    assert len(check.plot(at={"x": 1})[0].collections[0].get_offsets()) == 1
    plt.close("all")


def test_every_error_was_met():
    assert unmet(*COVERS) == []
