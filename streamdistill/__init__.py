"""Merge monolingual BERTs into one multilingual student, distilled from live teachers."""

from streamdistill.analysis.bench.figures import Prices
from streamdistill.api import bench, cache, evaluate, export, parse, plan, prepare, report, train
from streamdistill.config.settings import Settings
from streamdistill.utils.errors import RunError, Stopped, UserError
from streamdistill.utils.progress import Progress

__all__ = [
    "Prices",
    "Progress",
    "RunError",
    "Settings",
    "Stopped",
    "UserError",
    "bench",
    "cache",
    "evaluate",
    "export",
    "parse",
    "plan",
    "prepare",
    "report",
    "train",
]
