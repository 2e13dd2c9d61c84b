"""Task scores on model cards: an exported student's, and that of a model which `--save` keeps."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from streamdistill.evaluation import notes, tables
from streamdistill.evaluation.results import Evaluation, Result
from streamdistill.utils import cards
from streamdistill.utils.files import weights_fingerprint, write_output
from streamdistill.utils.markup import markdown_table, markdown_text

_TOKENS, _TEXTS = "token-classification", "text-classification"
_HUB_TASKS = {"pos": _TOKENS, "ner": _TOKENS, "parse": _TOKENS, "classify": _TEXTS, "multilabel": _TEXTS}
_HUB_TASKS |= {"pair": _TEXTS, "qa": "question-answering", "mlm": "fill-mask", "retrieval": "sentence-similarity"}
_PIPELINE = "from transformers import pipeline\n\npipeline({task!r}, model=FOLDER)({call})"
_CALLS = {
    "pos": 'words, is_split_into_words=True, aggregation_strategy="first"',
    "ner": 'text, aggregation_strategy="first"',
    "classify": "text, truncation=True",
    "multilabel": "text, truncation=True, top_k=None",
    "pair": '[{"text": first, "text_pair": second}], truncation=True',
}
_USAGE = {task: _PIPELINE.format(task=_HUB_TASKS[task], call=call).replace("'", '"') for task, call in _CALLS.items()}
_USAGE["parse"] = "import streamdistill\n\nstreamdistill.parse(FOLDER, [words])"
_USAGE["qa"] = """\
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

inputs = AutoTokenizer.from_pretrained(FOLDER)(question, context, truncation="only_second", return_tensors="pt")
output = AutoModelForQuestionAnswering.from_pretrained(FOLDER)(**inputs)
places = [place for place, part in enumerate(inputs.sequence_ids()) if part == 1]
scores = (output.start_logits[0, places, None] + output.end_logits[0, places]).tolist()
_, first, last = max((row[j], places[i], places[j]) for i, row in enumerate(scores) for j in range(i, len(row))[:50])
context[inputs.token_to_chars(first).start : inputs.token_to_chars(last).end]"""


def add_task_scores(model: Path, evaluations: Sequence[Evaluation]) -> None:
    """Add to a model's card the scores of exactly these weights, and not those of another step of the run."""
    weights, card = weights_fingerprint(model) if evaluations else None, model / "README.md"
    scored = [
        (evaluation, result)
        for evaluation in evaluations
        for result in evaluation.results
        if evaluation.models[result.model].get("weights") == weights
    ]
    if scored:
        metadata, text = cards.read(card)
        before, heading, after = text.partition(cards.CITATIONS)
        section = f"## Task scores\n\nFrom `streamdistill evaluate`.\n\n{_scores(scored)}\n\n"
        cards.add_results(metadata, model.resolve().name, _indexed(result for _, result in scored))
        write_output(card, cards.joined(metadata, before + section + heading + after))


def task_model_card(evaluation: Evaluation, seed: int, base: str, on_hub: bool, licence: str | None) -> str:
    """Return the card of a fine-tuned model, given an evaluation of that one model."""
    first, name = evaluation.results[0], base if on_hub else cards.local_name(base)
    metadata: dict[str, Any] = {"library_name": "transformers", "tags": ["streamdistill"]}
    metadata |= {"pipeline_tag": _HUB_TASKS[first.task]} if first.task != "parse" else {}
    metadata |= ({"base_model": base} if on_hub else {}) | cards.inherited_licence([licence])
    cards.add_results(metadata, first.data, _indexed(evaluation.results))
    parts = [
        f"# {markdown_text(first.data)}: a model for `{first.task}`",
        f"{markdown_text(name)}, fine-tuned with `streamdistill evaluate`. Of the seeds below, this is seed {seed}, "
        "which did best on the dev set.",
        "## Usage",
        f"```python\n{_USAGE[first.task]}\n```",
        "## Scores of these weights",
        _scores([(evaluation, result) for result in evaluation.results]),
        "## Licence",
        f"{cards.licence_sentence(name, licence)} The licence of the training data may apply too.",
    ]
    return cards.joined(metadata, "\n\n".join(parts) + "\n")


def _scores(scored: Sequence[tuple[Evaluation, Result]]) -> str:
    rows = {
        (tables.column_name(*result.column), tables.cell(result), tables.baseline_cell(evaluation, result.column)): None
        for evaluation, result in scored
    }
    of_data = (note for evaluation, it in scored for note in notes.of_data(evaluation, it.data, [it.model]))
    lines = dict.fromkeys([notes.legend([result for _, result in scored]), *of_data])
    return "\n\n".join([markdown_table(("task", "score", tables.BASELINE), rows), *map(markdown_text, lines)])


def _indexed(results: Iterable[Result]) -> list[cards.Score]:
    return [
        *dict.fromkeys(
            cards.Score(_HUB_TASKS[result.task], notes.test_name(result.data, result.test), result.metric, result.mean)
            for result in results
        )
    ]
