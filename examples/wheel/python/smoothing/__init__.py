"""Moving averages and peaks, for any framework's arrays."""

from dataclasses import dataclass
from typing import Any

from ._kernels import *  # noqa: F403
from ._kernels import count_peaks, moving_average


@dataclass
class PeakCounter:
    """Counts the peaks that are left after smoothing."""

    window: int = 3

    def __call__(self, x: Any) -> int:
        return count_peaks(moving_average(x, self.window))
