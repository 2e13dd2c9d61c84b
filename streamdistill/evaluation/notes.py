"""The sentences under a table of results: what its cells mean, and how each data set was used."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from streamdistill.evaluation.results import SIGNIFICANCE, Evaluation, Result

_UNITS = {"mlm": "passages", "retrieval": "pairs"} | dict.fromkeys(("pos", "ner", "parse"), "sentences")
DIFFERENCES = (
    "Differences in points, or in nats for a loss, with their 95% intervals. The test is two-sided and paired over "
    "examples and seeds, and is not corrected for the number of comparisons."
)


def test_name(data: str, test: str) -> str:
    return data if test == data else f"{data} → {test}"


def describe_overlap(test: str, count: int, size: int) -> str:
    return f"{count:,} of the {size:,} test examples of {test} {'is' if count == 1 else 'are'} also in training"


def legend(results: Sequence[Result], reference: str | None = None, shares: bool = False) -> str:
    parts = ["Percent: mean ± standard deviation over seeds."]
    if any(result.interval for result in results):
        parts.append("In square brackets, the 95% interval over examples and seeds.")
    if any(result.interval and result.has_one_fine_tuning for result in results):
        parts.append("With one seed, it leaves out the chance in fine-tuning, and no lead is marked.")
    if reference and shares:
        parts.append(f"In round brackets, the share of the score of {reference}.")
    if reference and any(result.comparison for result in results):
        parts.append(f"Bold is a lead over {reference}, or its own over all others, with p below {SIGNIFICANCE}.")
    if any(result.metric == "loss" for result in results):
        parts.append("A loss is in nats a word.")
    return " ".join(parts)


def of_data(evaluation: Evaluation, name: str, models: Collection[str]) -> Iterator[str]:
    """Describe the seeds, the examples, the baseline and the models' rates on one data set."""
    protocol = evaluation.protocol[name]
    parts = [f"seeds {', '.join(map(str, protocol['seeds']))}", *_examples(protocol)]
    parts += [f"the baseline is {baseline.answer}" for baseline in evaluation.baselines if baseline.data == name][:1]
    if protocol["task"] == "retrieval":
        parts.append("in reverse, the second side searches the first")
    if rates := {it.model: it.lr for it in evaluation.results if it.data == name and it.model in models and it.lr}:
        chosen = ", ".join(f"{lr:g} for {model}" if len(models) > 1 else f"{lr:g}" for model, lr in rates.items())
        parts.append(f"of the rates {', '.join(f'{lr:g}' for lr in protocol['lr'])}, the dev set chose {chosen}")
    yield f"{name}: {'; '.join(parts)}."
    for test, count in protocol.get("test_in_train", {}).items():  # neither mlm nor the first release has it
        yield f"{describe_overlap(test_name(name, test), count, protocol['examples']['test'][test])}."


def _examples(protocol: Mapping[str, Any]) -> Iterator[str]:
    used, unit = protocol["examples"], _UNITS.get(protocol["task"], "examples")
    available = protocol.get("available", used)

    def counted(count: int, whole: int) -> str:
        return f"{count:,} {unit}" if count == whole else f"{count:,} of {whole:,} {unit}"

    if used["train"]:
        yield f"trained on {counted(used['train'], available['train'])}"
    tests = [
        counted(count, available["test"][test]) + f" ({test})" * (len(used["test"]) > 1)
        for test, count in used["test"].items()
    ]
    yield f"scored on {' and '.join(tests)}"
