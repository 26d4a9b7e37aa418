"""A memory resource for tests."""

import threading

import numpy as np

import dlspan


class Tracking(dlspan.MemoryResource):
    """Records its calls. Its memory starts `skew` bytes past a multiple of 64."""

    def __init__(self, skew=0):
        self.skew = skew
        self.live = {}
        self.sizes = []
        self.freed_on = []

    def allocate(self, size, *, stream=None):
        memory = np.empty(size + 128, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 64 + self.skew
        self.live[address, size] = memory
        self.sizes.append(size)
        return dlspan.Buffer.from_handle(address, size, mr=self)

    def deallocate(self, ptr, size, *, stream=None):
        self.freed_on.append(threading.get_ident())
        del self.live[ptr, size]

    def holds(self, view):
        return any(start <= view.ptr < start + size for start, size in self.live)
