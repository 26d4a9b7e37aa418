"""Moving averages and peaks, for any framework's arrays."""

from pathlib import Path

import dlspan

globals().update(vars(dlspan.load(Path(__file__).with_name("libkernels.so"))))
