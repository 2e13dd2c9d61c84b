"""Merge monolingual BERTs into one multilingual student, distilled from live teachers."""

from streamdistill.api import plan, train
from streamdistill.errors import RunError, UserError
from streamdistill.progress import Progress
from streamdistill.settings import Settings

__all__ = ["Progress", "RunError", "Settings", "UserError", "plan", "train"]
