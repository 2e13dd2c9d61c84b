"""The table that a report leads with: each student's last validation, beside its teachers'."""

from collections.abc import Sequence

from streamdistill.analysis.report.runs import Run
from streamdistill.evaluation.tables import Grid

_FIGURES = {
    "accuracy": "student's accuracy",
    "teacher_accuracy": "teacher's accuracy",
    "start_accuracy": "accuracy at the start",
    "frequency_accuracy": "commonest token's accuracy",
    "loss": "student's loss",
    "teacher_loss": "teacher's loss",
}
_NOTE = "On masked tokens of held-out text. A loss is in nats a token."
_OTHER_TOKENS = "Each model is scored on its own tokens, so a student and its teacher compare only roughly."


def students_and_teachers(runs: Sequence[Run]) -> Grid | None:
    last = [
        (run, language, scores)
        for run in runs
        for record in run.validations[-1:]
        for language, scores in record["validation"].items()
    ]
    names = [name for name in _FIGURES if any(scores.get(name) is not None for *_, scores in last)]
    rows = [
        [run.name, language, run.facts["languages"][language]["teacher"], f"{run.validations[-1]['step']:,}"]
        + [
            "" if scores.get(name) is None else format(scores[name], ".3f" if "loss" in name else ".1%")
            for name in names
        ]
        for run, language, scores in last
    ]
    differ = "teacher_loss" in names and any(run.facts["settings"]["tokenization"] == "student" for run in runs)
    header = ["run", "language", "teacher", "step", *map(_FIGURES.__getitem__, names)]
    return Grid("Students and their teachers", header, rows, [_NOTE, *[_OTHER_TOKENS] * differ], 3) if rows else None
