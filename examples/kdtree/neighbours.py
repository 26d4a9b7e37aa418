"""One KD-tree, built once and queried on several threads."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import dlspan

lib = dlspan.compile(Path(__file__).with_name("kdtree.cpp"))

if __name__ == "__main__":
    random = np.random.default_rng(0)
    tree = lib.KDTree(random.random((100_000, 3)))
    with ThreadPoolExecutor(4) as pool:
        batches = random.random((8, 1000, 3))
        for found in pool.map(lambda x: tree.query(x, k=3, metric="manhattan"), batches):
            print(f"the third neighbour is {found.distances[:, 2].mean():.4f} away on average")
    print(len(tree.within(np.full(3, 0.5), 0.1)), "of", len(tree), "points are near the centre")
