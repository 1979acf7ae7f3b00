"""A dataset that is nothing but a shape, a dtype and slicing, and that counts what is done to it."""

import threading

import numpy as np


class Counted:
    def __init__(self, values, chunks=None):
        self.values, self.shape, self.dtype, self.chunks = values, values.shape, values.dtype, chunks
        self._box = chunks or (1,) * values.ndim
        grid = [-(-length // step) for length, step in zip(self.shape, self._box, strict=True)]
        self.reads, self.writes = np.zeros(grid, int), np.zeros(grid, int)
        self.largest, self.threads = 0, set()

    def __getitem__(self, index):
        self._count(self.reads, index)
        return self.values[(*index, ...)]

    def __setitem__(self, index, values):
        self._count(self.writes, index)
        assert (values.shape, values.dtype) == (self.values[(*index, ...)].shape, self.dtype)
        self.values[(*index, ...)] = values

    def _count(self, counts, index):
        assert all(0 <= cut.start < cut.stop <= n for cut, n in zip(index, self.shape, strict=True))
        cells = [slice(cut.start // n, -(-cut.stop // n)) for cut, n in zip(index, self._box, strict=True)]
        counts[(*cells, ...)] += 1
        self.largest = max(self.largest, self.values[(*index, ...)].nbytes)
        self.threads.add(threading.get_ident())
