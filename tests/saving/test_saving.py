"""Saved models come back whole, from this release and from every earlier one."""

import datetime
import decimal
import functools
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_models import CASES, CUSTOM, Decay, Fading, U, Y, answers, waves

import jbayes as jb
from jbayes._saving.document import VERSION
from jbayes._saving.labels import read_label, write_label
from jbayes.basis import Categorical, Constant, Custom

FILES = sorted(Path(__file__).parent.glob("version_*/*.jbayes"))


@functools.cache
def made(name):
    return CASES[name].make(CASES[name].X, CASES[name].y)


@pytest.fixture
def again(tmp_path):
    def save_and_load(result, custom=None):
        result.save(tmp_path / "model")
        return jb.load(tmp_path / "model", custom)

    return save_and_load


def assert_answers(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, tolerance, tolerance, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_one_that_was_saved(name, again):
    result, loaded = made(name), again(made(name), CUSTOM)
    assert jax.tree.structure(loaded) == jax.tree.structure(result)
    assert_answers(answers(name, loaded), answers(name, result), 1e-9)
    if name != "statistics":
        assert loaded.summary() == result.summary()
        assert eqx.tree_equal((loaded.basis, loaded.prior), (result.basis, result.prior))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_earlier_releases_give_the_answers_that_they_gave(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_answers(answers(path.stem, jb.load(path, CUSTOM)), expected, 1e-7)


def test_every_kind_of_model_has_a_file_of_the_present_version():
    assert {path.stem for path in FILES if path.parent.name == f"version_{VERSION}"} == set(CASES)


def test_a_new_process_predicts_the_same(tmp_path):
    made("statistics").fit().save(tmp_path / "model")
    program = "import jbayes as jb; print(jb.load('model').predict([0.3, 2]).variance.tolist())"
    environment = os.environ | {"PYTHONPATH": str(Path(jb.__file__).parents[1])}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    assert json.loads(output) == made("statistics").fit().predict([0.3, 2]).variance.tolist()


def test_a_loaded_model_starts_a_search(again):
    X, y, *_ = CASES["default"]
    post = jb.fit(X, y, start=again(made("default")))
    np.testing.assert_allclose(post.log_evidence, made("default").log_evidence, atol=1e-2)


def test_loaded_statistics_merge_with_fresh_ones(again):
    statistics = made("statistics")
    found, expected = (again(statistics) + statistics).fit(), (statistics + statistics).fit()
    np.testing.assert_allclose(found.weights.mean, expected.weights.mean, 1e-12)


def test_a_fit_that_kept_only_its_gram_matrix_takes_the_room_of_one_square(rng, again, tmp_path):
    X, y = rng.normal(size=(4000, 80)), rng.normal(size=4000)
    post = jb.fit(X, y, jb.basis.Linear(), noise_variance=1.0)
    updated = again(post).update(X, -y + 1).weights.mean
    np.testing.assert_allclose(updated, np.linalg.lstsq(X, np.full(4000, 0.5))[0], atol=1e-12)
    assert (tmp_path / "model").stat().st_size < 1.15 * 8 * 80**2


def test_with_x64_on_the_arrays_are_on_the_device(again, x64):
    leaves = jax.tree.leaves(again(made("student")))
    assert all(isinstance(leaf, jax.Array) and leaf.dtype in (bool, float) for leaf in leaves)


def test_a_vmapped_batch_and_a_traced_fit_are_refused(tmp_path, x64):
    batch = jax.tree.map(lambda a: np.stack([a, a]), made("student"))
    with pytest.raises(jb.InputError, match="Save each member alone"):
        batch.save(tmp_path / "model")
    with pytest.raises(jb.InputError, match="save outside it"):
        jax.jit(lambda post: post.save(tmp_path / "model"))(made("student"))


ZONES = st.none() | st.sampled_from([datetime.UTC]) | st.timezones()
LABELS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.dates()
    | st.times()
    | st.timedeltas()
    | st.datetimes(
        datetime.datetime(1980, 1, 1),
        datetime.datetime(2100, 1, 1),
        timezones=ZONES,
        allow_imaginary=False,
    ),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
)


@given(LABELS)
def test_labels_keep_their_values_and_types(label):
    found = read_label(json.loads(json.dumps(write_label(label), allow_nan=False)))
    assert (found, type(found)) == (label, type(label))


@pytest.mark.parametrize(
    "levels",
    [
        pd.date_range("2024-03-30", periods=2, tz="Europe/Oslo"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.cut([0.0, 1.0], [-np.inf, 0.5, np.inf]),
        [decimal.Decimal("0.1"), decimal.Decimal("0.2")],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
    ],
    ids=["zoned", "periods", "bins", "decimals", "ids"],
)
def test_levels_of_any_common_type_still_match_their_rows(levels, again):
    X = pd.DataFrame({"level": levels})
    statistics = jb.summarize(X, [1.0, 2.0], Categorical())
    loaded = again(statistics)
    assert loaded.basis.levels == statistics.basis.levels
    assert [str(level) for level in loaded.basis.levels] == [str(level) for level in X["level"]]


def test_a_label_that_would_not_come_back_is_refused(tmp_path):
    statistics = jb.summarize({frozenset([1]): U[:, 0]}, Y, Constant() + jb.basis.Polynomial(2))
    with pytest.raises(jb.InputError, match="of type frozenset, cannot be saved"):
        statistics.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_learned_parameters_come_from_the_file(again):
    post = made("own_code")
    first_guess = Custom(waves, {"rate": jb.Learn(1.0), "shifts": (np.ones(2),), "sign": -1})
    for custom in (CUSTOM[::-1], [first_guess + CUSTOM[1], CUSTOM[2]]):
        rate = again(post, custom).basis.terms[0].parameters["rate"]
        assert rate == post.basis.terms[0].parameters["rate"] != 3.5


class Slower(Decay):
    def features(self, X):
        return super().features(0.999 * X)


class Steady(Fading):
    def log_variance(self, term):
        return jnp.full(term.size, jnp.log(self.variance))


@pytest.mark.parametrize(
    ("custom", "message"),
    [
        (None, "function waves, and a file holds no code.*custom=function"),
        ([lambda row, p: 1.001 * waves(row, p), *CUSTOM[1:]], "function waves, but nothing"),
        ([lambda row: row, *CUSTOM[1:]], "function waves, but nothing"),
        ([waves, Slower(np.zeros(2)), CUSTOM[2]], "class Decay, but nothing"),
        ([*CUSTOM[:2], Steady(np.zeros(()))], "class Fading, but nothing"),
        ([waves, Decay, Fading], "instances of bases"),
    ],
)
def test_missing_or_different_code_is_refused(custom, message, again):
    with pytest.raises(jb.InputError, match=message):
        again(made("own_code"), custom)


class Scaling(NamedTuple):
    factor: np.ndarray


def scaled(row, scaling):
    return scaling.factor * row


def test_a_network_gets_its_weights_back_and_own_parameters_need_a_template(again):
    first, other = (eqx.nn.Linear(1, 2, key=jax.random.key(seed)) for seed in (0, 1))
    basis = Custom(first) + Custom(scaled, Scaling(np.array(3.0)))
    statistics = jb.summarize(U[:, 0], Y, basis)
    loaded = again(statistics, [other, Custom(scaled, Scaling(np.zeros(())))])
    np.testing.assert_array_equal(loaded.basis(U[:, 0]), basis(U[:, 0]))
    with pytest.raises(jb.InputError, match=r"Pass the Custom\(function, parameters\)"):
        again(statistics, [other, scaled])
