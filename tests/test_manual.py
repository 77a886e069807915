"""Everything that the documentation shows must run."""

import doctest
import importlib
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jbayes as jb

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if SNIPPET.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def as_a_user(tmp_path, monkeypatch):
    """An empty folder and JAX's default settings, which a snippet may change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
    jax.config.update("jax_enable_x64", False)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, capsys):
    for package in ("arviz", "polars", "zarr") if page.name == "ecosystem.md" else ():
        pytest.importorskip(package)
    names = {"__name__": "snippet"}
    for snippet in SNIPPET.findall(page.read_text("utf-8")):
        exec(compile(snippet, str(page), "exec"), names)
    assert names["jb"] is jb


def test_docstring_examples_give_what_they_show():
    names = {"jb": jb, "np": np, "jnp": jnp, "jax": jax}
    modules = (
        importlib.import_module(found.name)
        for found in pkgutil.walk_packages(jb.__path__, "jbayes.")
    )
    runner = doctest.DocTestRunner(verbose=False)
    for module in modules:
        for test in doctest.DocTestFinder().find(module, extraglobs=names):
            # The examples' own functions are traced again when their kernels are lowered for CUDA.
            runner.run(test, clear_globs=False)
    failed, attempted = runner.summarize(verbose=False)[:2]
    assert attempted > 20
    assert failed == 0


@pytest.mark.parametrize(
    ("name", "figures", "printed"),
    [
        ("rainfall", 2, ""),
        ("straight_line", 1, "50.1320"),
        ("co2", 1, "Forecast RMS error"),
        ("bayesian_optimisation", 1, "Thompson sampling: best error"),
        ("geotiff", 1, "filled.tif in EPSG:4326"),
        ("space_time", 1, "a season along time with period 2"),
        ("globe", 1, "Its mean is 17."),
        ("meuse", 1, "Mean log zinc over the area: 5."),
    ],
)
def test_examples_draw_their_figures(name, figures, printed, request, monkeypatch, capsys):
    arguments = [str(request.getfixturevalue("data") / "meuse")] if name == "meuse" else []
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert len(list(Path("figures").glob("*.png"))) == figures
    assert printed in capsys.readouterr().out
