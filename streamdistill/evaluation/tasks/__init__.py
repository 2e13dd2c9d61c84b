"""The table of tasks. Each module holds a task's model inputs, predictions, metrics and baseline.

Importing this loads PyTorch, so the names and defaults that `--help` shows are in `evaluation.protocol`.
"""

from streamdistill.evaluation.protocol import TaskName
from streamdistill.evaluation.tasks.base import FineTuningTask, ZeroShotTask
from streamdistill.evaluation.tasks.classification import ClassificationTask, MultilabelTask
from streamdistill.evaluation.tasks.cloze import ClozeTask
from streamdistill.evaluation.tasks.parsing import ParsingTask
from streamdistill.evaluation.tasks.qa import QaTask
from streamdistill.evaluation.tasks.retrieval import RetrievalTask
from streamdistill.evaluation.tasks.tagging import TaggingTask

TASKS: dict[TaskName, FineTuningTask | ZeroShotTask] = {
    "pos": TaggingTask(spans=False),
    "ner": TaggingTask(spans=True),
    "parse": ParsingTask(),
    "classify": ClassificationTask(pair=False),
    "multilabel": MultilabelTask(),
    "pair": ClassificationTask(pair=True),
    "qa": QaTask(),
    "mlm": ClozeTask(),
    "retrieval": RetrievalTask(),
}
