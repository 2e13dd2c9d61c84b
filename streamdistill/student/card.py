"""The exported student's model card. It names no local path, since it is made to be uploaded."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamdistill.markup import markdown_text

_SHOWN_SETTINGS = ["steps", "batch_size", "seq_len", "lr", "alpha", "top_k", "kd_weight", "mask_rate", "seed"]
_SHOWN_SETTINGS += ["tokenization", "targets", "hidden_weight"]


def model_card(run: Mapping[str, Any], step: int, validation: Mapping[str, Mapping[str, float]]) -> str:
    """From the content of `run.json`, the steps done, and each language's last validation."""
    languages, student = run["languages"], run["student"]
    lines = [
        "---",
        f"language: {json.dumps(list(languages))}",
        "library_name: transformers",
        "pipeline_tag: fill-mask",
        "tags: [streamdistill, distillation]",
        "---",
        "",
        f"# A merged BERT for {', '.join(languages)}",
        "",
        f"A `BertForMaskedLM` of {student['parameters']:,} parameters and {student['vocabulary']:,} entries,",
        "trained with streamdistill by the method of MergeDistill (Khanuja, Johnson & Talukdar, 2021).",
        "",
        "| language | teacher | revision | rows | share of rows |",
        "|---|---|---|---|---|",
    ]
    for language, facts in languages.items():
        revision = facts["revision"]
        teacher = facts["teacher"] if revision else f"{Path(facts['teacher']).name} (a local model)"
        lines.append(
            f"| {language} | {markdown_text(teacher)} | {revision or ''} | {facts['rows']:,} | {facts['share']:.1%} |"
        )
    lines += ["", "Settings: " + ", ".join(f"`{name}` {run['settings'][name]}" for name in _SHOWN_SETTINGS) + "."]
    if step < run["settings"]["steps"]:
        lines += ["", f"These are the weights after step {step:,} of an unfinished run."]
    if validation:
        lines += [
            "",
            "| held-out text | loss | accuracy | teacher's loss | teacher's accuracy |",
            "|---|---|---|---|---|",
        ]
        lines += [
            f"| {language} | {scores['loss']:.3f} | {scores['accuracy']:.1%} "
            f"| {scores['teacher_loss']:.3f} | {scores['teacher_accuracy']:.1%} |"
            for language, scores in validation.items()
        ]
    return "\n".join(lines) + "\n"
