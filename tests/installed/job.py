"""The main job, for a jbayes that is installed with only what it requires."""

import sys
from pathlib import Path

import numpy as np

import jbayes as jb

assert Path(jb.__file__).is_relative_to(sys.prefix)
assert Path(jb.__file__).with_name("py.typed").exists()

rng = np.random.default_rng(0)
X = rng.uniform(size=(400, 2))
y = np.sin(3 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=400)
axis = np.linspace(0, 1, 200)
grid = jb.Grid(axis, axis)

post = jb.fit(X, y)
field = post.predict(grid)
assert np.abs(field.mean - np.sin(3 * axis)[:, None] - axis).mean() < 0.03
post.save("model.jbayes")
np.testing.assert_allclose(jb.load("model.jbayes").predict(grid).std, field.std, 1e-10)

Path("one.bed").write_bytes(bytes([0x6C, 0x1B, 1, 0]))
Path("one.bim").write_text("1 snp 0 100 A G\n")
Path("one.fam").write_text("family person 0 0 1 1\n")
assert jb.gwas.read_plink("one").read([0]) == 2
NEEDS = {
    "arviz": lambda: jb.hierarchical.Normal(y, groups=X[:, 0].round(1)).sample(0).to_arviz(),
    "frames": lambda: post.predict(type("LazyFrame", (), {"columns": [], "collect": None})()),
    "plot": lambda: field.plot(),
    "sklearn": lambda: jb.sklearn,
    "xarray": lambda: field.to_xarray(),
}
for extra, call in NEEDS.items():
    try:
        call()
        message = "no error"
    except ImportError as error:
        message = str(error)
    assert f'pip install ".[{extra}]"' in message, f"Without the {extra} extra: {message}"
