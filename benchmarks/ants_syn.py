"""The peer of benchmarks.preprocessing: ANTs' SyN, run by a Python that has antspyx.

python ants_syn.py TEMPLATE POINTS.npy T1W OUTPUT.npz
"""

import os
import sys
import tempfile
import time

import numpy as np
import pandas as pd

RAS_TO_LPS = np.array([-1, -1, 1])


def main(template, points, t1w, output):
    os.environ.update(ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1", ANTS_RANDOM_SEED="1")
    import ants

    fixed, moving = ants.image_read(template), ants.image_read(t1w)
    table = pd.DataFrame(np.load(points) * RAS_TO_LPS, columns=list("xyz"))
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        found = ants.registration(fixed, moving, "SyN", outprefix=f"{folder}/")
        seconds = time.process_time() - start
        moved = ants.apply_transforms_to_points(3, table, found["fwdtransforms"])
    np.savez(output, seconds=seconds, points=moved.to_numpy() * RAS_TO_LPS)


if __name__ == "__main__":
    main(*sys.argv[1:])
