"""The sparse solver, and the composite likelihood of patches that can stand in for its evidence."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.protocols import Derivatives
from jbayes._parameters.space import Space
from jbayes._runtime.host import host, on_host
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice import evidence, patches
from jbayes._solvers.lattice.evidence import Evidence
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.lattice.local import Design
from jbayes._solvers.lattice.patch_choice import choose_patches
from jbayes._solvers.lattice.specify import on_device
from jbayes._solvers.lattice.stencils import coefficients_of, linearise

# A scale's patches overlap, so together they count for at most this many coverings of the region.
_COVERINGS = 2


class Patches(NamedTuple):
    """Patches of rows at every scale. A step on them takes a tenth of a second at any size."""

    patches: patches.Patches
    shares: np.ndarray  # how much each counts
    report: Callable[[str], None]

    def differentiate(self, space: Space, point: Array) -> Derivatives:
        self.report("learning")
        given, changes = linearise(space, point)
        with host():
            return Derivatives(*patches.evidence(self.patches, self.shares, given, changes))


class LatticeSolver(NamedTuple):
    """Observed rows under a lattice and its dense terms."""

    design: Design
    rows: Rows
    report: Callable[[str], None]  # told of each step

    def gather(self, rows: Rows) -> "LatticeSolver":
        return self._replace(rows=rows)

    def compile(self, *, information: bool) -> None:
        """Compile the large kernels ahead, side by side."""
        evidence.compile_ahead(self.design, on_device(self.rows), information=information)

    def patches(self) -> Patches:
        """Patches weighted so that all scales count alike."""
        chosen, many = choose_patches(self.rows, self.design.lattice)
        parts = (np.asarray(part)[chosen] for part in self.rows[1:])
        found = on_host(patches.patches_of, self.design.features, *parts)
        return Patches(found, np.minimum(_COVERINGS * many, 1), self.report)

    def differentiate(self, space: Space, point: Array) -> Derivatives:
        given, changes = linearise(space, point)
        arguments = self.design, on_device(self.rows), given, changes
        self.report("refining")
        at, gradient, information = evidence.with_information(*arguments)
        condition = functools.partial(self._latent, at)
        return Derivatives(np.asarray(at.value), gradient, information, condition)

    def condition(self, model: Model) -> LatticeLatent:
        self.report("solving")
        at = evidence.evidence(self.design, on_device(self.rows), coefficients_of(model))
        return self._latent(at, model)

    def _latent(self, at: Evidence, model: Model) -> LatticeLatent:
        counts, X, y, _ = self.rows
        squares = counts @ (y - counts @ y / counts.sum()) ** 2
        return LatticeLatent(
            model=model,
            mixing=self.design.mixing,
            anchor=self.design.anchor,
            sums=at.sums,
            solution=at.solution,
            low=X.min(axis=0),
            high=X.max(axis=0),
            log_evidence=np.asarray(at.value),
            effective_size=np.asarray(evidence.effective_size(at.sums, at.solution)),
            r_squared=np.asarray(1 - float(at.residuals.squares) / squares if squares else np.nan),
            rows=np.asarray(counts.sum()),
            missing=np.asarray(0),
            converged=np.asarray(True),
        )
