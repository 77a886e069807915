"""What importing does, what results are made of, and the example."""

import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb

IMPORTS = """
import sys, jax, jbayes
assert "jbayes.gwas" not in sys.modules
jbayes.gwas.hyperlasso
assert not {"bed_reader", "matplotlib", "pandas", "numpyro"} & sys.modules.keys()
assert not jax.config.jax_enable_x64
"""


def test_nothing_is_loaded_before_it_is_used():
    assert subprocess.run([sys.executable, "-c", IMPORTS], check=False).returncode == 0


def both(genotypes, seed):
    y = genotypes.read([50]).ravel() + np.random.default_rng(seed).logistic(size=1000) > 1
    return jb.gwas.hyperlasso(genotypes, y), jb.gwas.graphical(jax.random.key(0), genotypes, y)


def test_results_are_float64_whatever_the_callers_setting(linked):
    selection, association = pickle.loads(pickle.dumps(both(linked, 0)))
    with jax.enable_x64(True):
        fit, model = both(linked, 0)
        found = fit.effects, fit.predict(linked), model.probability, model.bayes_factor
        assert (fit.summary(), model.summary()) == (selection.summary(), association.summary())
    expected = (
        selection.effects,
        selection.predict(linked),
        association.probability,
        association.bayes_factor,
    )
    for on, off in zip(found, expected, strict=True):
        assert isinstance(on, jax.Array)
        assert (type(off), off.dtype, on.dtype) == (np.ndarray, np.float64, np.float64)
        assert_allclose(on, off, rtol=1e-12)


def test_another_trait_compiles_nothing(linked, compilations):
    both(linked, 0)
    with compilations() as names:
        both(linked, 1)
    assert names == []


@pytest.mark.slow
def test_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gwas.py"), run_name="__main__")
    plt.close("all")
    assert "NEG tags 5 of the 5 causal SNPs" in capsys.readouterr().out
    assert (tmp_path / "figures" / "gwas.png").stat().st_size > 20_000
