"""What a case of the accelerator benchmark is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bench.accelerator.counts import Work

# The relative error that jbayes allows itself.
TOLERANCE = {"float64": 1e-6, "float32": 1e-4}


class Trial(NamedTuple):
    """Timed work, with its inputs on the device."""

    run: Callable[[], Any]
    # From the result to its errors against a dense formula, by name. It is not timed.
    errors: Callable[[Any], Mapping[str, float]]
    # For inputs that start on the host: moving them, and nothing else.
    transfer: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Kernel:
    """One piece of work at one size."""

    family: str  # a panel of the plot
    variant: str  # a line in that panel
    size: int  # a point on that line
    unit: str  # what `size` counts
    # The trial; or for a peer, which is another program, the fields of its own measurement.
    prepare: Callable[[], Trial | dict[str, Any]]
    work: Work | None
    precision: str = "float64"
    tolerance: float = TOLERANCE["float64"]
    memory: float = 0  # bytes, beyond a few times those that `work` reads and writes
    against: str | None = None  # for a peer, the name of our case on the same work

    @property
    def name(self) -> str:
        return f"{self.family}/{self.variant}/{self.precision}/{self.unit}={self.size}"
