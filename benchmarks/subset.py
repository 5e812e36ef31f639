"""A fixed part of CIFAR-100 as an npz file, small enough to pass through a backbone on a CPU in minutes.

python -m benchmarks.subset CIFAR OUT.npz
"""

import sys

import numpy as np

from benchmarks.common import arrays

if __name__ == "__main__":
    source, out = sys.argv[1:]
    parts = arrays(source, train=60, test=50)
    named = {
        f"{part}_{kind}": values
        for part, pair in parts.items()
        for kind, values in zip(("images", "labels"), pair, strict=True)
    }
    np.savez(out, **named)
