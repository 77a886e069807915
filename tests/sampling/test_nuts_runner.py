"""The sampler and its diagnostics, on densities whose answers are known."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hierarchical.monte_carlo import assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special

import jbayes as jb
from jbayes._inference import diagnostics, nuts

MODEL = "jb.hierarchical.Normal([28, 8, -3, 7, -1, 1, 18, 12], std_error=9)"


class LogGammas(eqx.Module):
    """A linear map of the point holds the logarithms of gamma variates."""

    matrix: np.ndarray
    shape: np.ndarray
    cliff: np.ndarray

    def describe(self, point):
        return self.matrix @ point + jnp.log(self.shape)

    def log_density(self, point):
        logs = self.describe(point)
        return (self.shape * logs - jnp.exp(logs)).sum() + jnp.where(logs[0] > self.cliff, -1e9, 0)


def run(shape, cliff=np.inf, **options):
    matrix = np.array([[1, 0, 0], [30, 1, 0], [0, 5, 1e3]], dtype=float)
    target = LogGammas(matrix, np.array(shape, dtype=float), np.array(cliff))
    with jax.enable_x64(True):
        seed, spread = np.random.SeedSequence(0), np.full(3, 0.001)
        return nuts.run_nuts(seed, target, spread, **{"chains": 4, "draws": 5000} | options)


@pytest.mark.parametrize("shape", [(0.5, 2, 50), (40, 60, 80)])
@pytest.mark.parametrize("on_cpu", [True, False])
def test_badly_scaled_densities_in_threads_and_vectorised(monkeypatch, shape, on_cpu):
    monkeypatch.setattr(nuts, "on_cpu", lambda: on_cpu)
    chains, complaint = run(shape)
    assert complaint is None
    assert_moments(chains.values, special.digamma(shape), special.polygamma(1, shape) ** 0.5)


def test_a_bad_run_is_described_in_plain_words():
    assert "diverged even with the smallest steps" in run((2, 2, 2), 1.0, draws=200)[1]
    with pytest.warns(jb.ConvergenceWarning, match="worth only .* ask for more draws") as caught:
        eval(MODEL).sample(0, draws=30)
    assert caught[0].filename == __file__


def test_the_key_alone_decides_the_draws(monkeypatch):
    model = eval(MODEL)
    first = model.sample(jax.random.key(7))
    monkeypatch.setattr(nuts, "_SECONDS_PER_RUN", 1e-3)
    for key in (jax.random.key(7), jax.random.PRNGKey(7), 7):
        assert_array_equal(model.sample(key)["effects"], first["effects"])
    assert len(np.unique([first["scale"][:, 0], model.sample(8)["scale"][:, 0]])) == 8
    assert {name: x.shape for name, x in first.r_hat.items()} == {
        name: x.shape[2:] for name, x in dict(first).items()
    }
    assert min(first.ess["scale"], first.tail_ess["scale"]) > 800
    assert "effects[7]" in first.summary()


@pytest.mark.slow
def test_chains_spread_over_devices_and_show_progress():
    program = f"""
import jbayes as jb
from jbayes._runtime import progress
from jbayes._inference import nuts

advance, used, progress._PATIENCE = nuts._advance, set(), 0
def watched(*arguments):
    found = advance(*arguments)
    used.update(found[0].point.devices())
    return found
nuts._advance = watched
print({MODEL}.sample(7)["scale"].mean(), len(used))
"""
    environment = {k: v for k, v in os.environ.items() if k != "TQDM_DISABLE"}
    environment |= {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    mean, devices = map(float, done.stdout.split())
    assert (mean, devices) == (pytest.approx(eval(MODEL).sample(7)["scale"].mean(), rel=0.05), 2)
    assert "jbayes: sampling" in done.stderr


@pytest.mark.parametrize("memory", [-0.3, 0, 0.8])
def test_effective_size_of_an_autoregression(rng, memory):
    draws = signal.lfilter([1], [1, -memory], rng.normal(size=(4, 4000, 20)), axis=1)
    exact = 16_000 * (1 - memory) / (1 + memory)
    assert diagnostics.bulk_ess(np.exp(3 * draws)).mean() == pytest.approx(exact, rel=0.05)
    assert diagnostics.r_hat(draws).max() < 1.02


def test_r_hat_sees_chains_that_differ_in_place_spread_or_time(rng):
    draws = rng.normal(size=(4, 500, 5))
    draws[0, :, 0] += 1
    draws[0, :, 1] *= 3
    draws[:, :, 2] += np.linspace(0, 2, 500)
    draws[0, :, 3] = 0
    draws[:, :, 4] = 1
    assert (diagnostics.r_hat(draws) > 1.05).tolist() == [True] * 4 + [False]
    assert_allclose(diagnostics.tail_ess(rng.normal(size=(4, 2000, 30))).mean(), 8000, rtol=0.1)
