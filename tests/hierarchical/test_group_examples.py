"""The examples run, draw their figures and print the right numbers."""

import re
import runpy
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments, figures=1):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert len(list(tmp_path.glob(f"figures/{name}*.png"))) == figures
        return capsys.readouterr().out

    before = jax.config.jax_enable_x64
    # As in a user's program: NumPyro does not run under the strict settings.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield run
    jax.config.update("jax_enable_x64", before)
    plt.close("all")


def test_coin(run):
    assert "[0.212 0.258 0.297 0.326]" in run("coin")


@pytest.mark.slow
def test_five_schools(run):
    printed = run("five_schools", figures=3)
    assert "mean 74.47059, variance 17.64706" in printed
    assert "; 0 divergences" in printed


def test_genes(run):
    ordinary, moderated = map(int, re.findall(r"t: (\d+) genes", run("genes")))
    assert 1.3 * ordinary < moderated < 300


def test_genes_on_real_expression(run, data):
    samples = [",".join(map(str, range(*ends))) for ends in ((1, 51), (51, 103))]
    assert "6,033 groups" in run("genes", data / "prostate" / "expression.csv.gz", *samples)


@pytest.mark.slow
def test_own_model(run):
    printed = run("own_model")
    mean, std = map(float, re.search(r"effect\s+(\S+)\s+(\S+)", printed).groups())
    assert abs(mean - 3) < 3 * std < 0.5
    assert "divergences: 0" in printed
