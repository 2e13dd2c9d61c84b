"""Merge monolingual BERTs into one multilingual student, distilled from live teachers."""

from streamdistill.analysis.bench.figures import Prices
from streamdistill.api import bench, cache, plan, train
from streamdistill.errors import RunError, UserError
from streamdistill.progress import Progress
from streamdistill.settings import Settings

__all__ = ["Prices", "Progress", "RunError", "Settings", "UserError", "bench", "cache", "plan", "train"]
