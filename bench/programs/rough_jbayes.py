"""The default model: fit, then predict. Prints the seconds, means and variances.

The argument is a file with X, y and the new points.
"""

import sys
import time

import numpy as np

import jbayes as jb

X, y, new = (np.load(sys.argv[1])[name] for name in ("X", "y", "new"))
start = time.perf_counter()
found = jb.fit(X, y).predict(new)
print(time.perf_counter() - start, *found.mean, *found.variance)
