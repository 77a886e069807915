"""The rainfall example with jbayes."""

from rainfall_job import CENTRES, DECEMBER, FIGURES, NOVEMBER, X, report

import jbayes as jb

basis = jb.basis.Constant() + jb.basis.Gaussian(CENTRES, 10, normalized=True)
noise, bands = jb.maximum_likelihood(NOVEMBER, DECEMBER, basis).noise_variance, []
for first in (5, 0):
    x, y = NOVEMBER[first:], DECEMBER[first:]
    bayes = jb.fit(x, y, basis, prior=jb.prior.Isotropic(1e-10), noise_variance=noise).predict(X)
    bands += [
        (jb.maximum_likelihood(x, y, basis).predict(X).mean, noise**0.5),
        (bayes.mean, bayes.std),
    ]
if FIGURES:
    default = jb.fit(NOVEMBER, DECEMBER).predict(X)
    bands.append((default.mean, default.std))
report(bands)
