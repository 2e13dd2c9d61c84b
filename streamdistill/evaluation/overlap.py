"""The test examples that are also in training. Only the text counts, whatever its label and its spacing."""

from collections import Counter

from streamdistill.evaluation.examples import Examples, Labelled, Parsed, Question, Splits, Tagged
from streamdistill.utils.errors import UserError

_TOY_SIZE = 20  # distinct examples; a file that is copied to every split, to try a format or a model, has no more


def count_in_training(splits: Splits) -> dict[str, int]:
    """Return for each test set how many of its examples are also training examples."""
    train = _inputs(splits.train)
    return {name: sum(_input(example) in train for example in test) for name, test in splits.tests.items()}


def check_held_out(splits: Splits) -> None:
    """Refuse a test set that is the training set or a part of it. The splits must be whole, and not samples."""
    train = _inputs(splits.train)
    copied_to_every_split = _inputs(splits.validation) == train
    for name, examples in splits.tests.items():
        test = _inputs(examples)
        if test.keys() <= train.keys() and (len(test) > _TOY_SIZE or (test == train and not copied_to_every_split)):
            raise UserError(
                f"the test set {name} is training data: all of its {len(examples):,} examples are also in training; "
                "test on examples that are held out"
            )


def _inputs(examples: Examples) -> Counter[tuple[str, ...]]:
    return Counter(map(_input, examples))


def _input(example: Tagged | Parsed | Labelled | Question) -> tuple[str, ...]:
    if isinstance(example, Tagged | Parsed):
        texts = [" ".join(example.words)]
    else:
        texts = example.texts if isinstance(example, Labelled) else [example.question, example.context]
    return tuple(" ".join(text.split()) for text in texts)
