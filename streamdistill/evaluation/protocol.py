"""The settings of an evaluation, whose defaults follow Chaudhary (2023). Each field is also a flag."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from streamdistill.config.fields import Checked, Encoding, flag, listed, option, read_toml
from streamdistill.config.languages import LANGUAGE_NAME
from streamdistill.config.settings import TRUST_HELP, WORK_DIR_DEFAULT, Precision, resolve_work_dir
from streamdistill.utils.errors import UserError

TaskName = Literal["pos", "ner", "parse", "classify", "multilabel", "pair", "qa", "mlm", "retrieval"]

# Only a task that is fine-tuned has a learning rate.
# The values of pair and qa are among those of BERT's authors, and parse has Dozat & Manning's dropout.
_TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "pos": {"batch_size": 128, "dropout": 0.3, "lr": 2e-5},
    "ner": {"batch_size": 64, "dropout": 0.2, "lr": 2e-5},
    "parse": {"batch_size": 32, "dropout": 0.33, "lr": 5e-5},
    "classify": {"batch_size": 32, "dropout": 0.5, "lr": 2e-5},
    "multilabel": {"batch_size": 32, "dropout": 0.5, "lr": 4e-5},
    "pair": {"batch_size": 32, "dropout": 0.1, "lr": 2e-5},
    "qa": {"batch_size": 32, "lr": 3e-5},
    "mlm": {"max_eval": 500},
    "retrieval": {"seeds": (1,), "precision": "fp32"},  # nothing is random, and close cosines need the digits
}
_FINE_TUNING = {"epochs", "patience", "lr", "batch_size", "dropout", "max_train"}


class TaskSettings(Checked):
    """One task on one data set."""

    task: TaskName = option(..., "TASK", f"{', '.join(get_args(TaskName))}.")
    data: str = option(
        ...,
        "DIR|hf:NAME",
        "A folder or glob of split files, or hf:NAME[:CONFIG]. For mlm, a corpus; for retrieval, FILE,FILE.",
    )
    name: str | None = option(None, "NAME", "The data's name in tables.", "its folder's")
    test_data: dict[str, str] = option({}, "[NAME=]PATH", "Also test on this, such as another language's. Repeats.")
    text_column: str | None = option(None, "NAME|N", "The column of the text or the words, by name or from 1.")
    pair_column: str | None = option(None, "NAME|N", "The column of a pair's second text.")
    label_column: str | None = option(None, "NAME|N", "The column of the labels. For multilabel, also A,B,C of 0/1.")
    encoding: Encoding = option("utf-8", "NAME", "The encoding of the files.")

    seeds: tuple[int, ...] = option(
        (1, 2, 3, 4, 5), "N,…", "Each is one fine-tuning; for mlm, one choice of masked words.", "1,2,3,4,5"
    )
    epochs: int = option(200, "N", "The most epochs. The rate falls to 0 over them.", ge=1)
    patience: int = option(20, "N", "Stop after this many epochs without a better validation score.", ge=1)
    lr: tuple[Annotated[float, Field(gt=0)], ...] = option(
        (), "X,…", "Learning rate. Of several, each model gets the best on the dev set.", "the task's"
    )
    batch_size: int | None = option(None, "N", "Examples in a step.", "the task's", ge=1)
    dropout: float | None = option(None, "X", "Dropout before the task head.", "the task's", ge=0, lt=1)
    max_train: int | None = option(None, "N", "Train on a fixed sample of this many examples.", ge=1)
    max_eval: int | None = option(None, "N", "Validate and test on fixed samples of this many.", "all; mlm 500", ge=1)
    max_length: int = option(512, "N", "The longest input in tokens, unless a model's own limit is lower.", ge=8)
    precision: Literal["auto", Precision] = option("auto", "auto|bf16|fp16|fp32", "The precision of fine-tuning.")

    @model_validator(mode="before")
    @classmethod
    def _task_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in values.items() if value is not None}
        return _TASK_DEFAULTS.get(str(given.get("task")), {}) | given

    @field_validator("seeds", mode="before")
    @classmethod
    def _split_seeds(cls, value: Any) -> list[str]:
        seeds = [seed.strip() for item in listed(value) for seed in item.split(",")]
        if not seeds or not all(seed.isdecimal() and int(seed) < 2**32 for seed in seeds):
            raise ValueError(f"expected whole numbers below 2^32, as in 1,2,3, got {value!r}")
        if len({int(seed) for seed in seeds}) < len(seeds):
            raise ValueError("a seed is named twice")
        return seeds

    @field_validator("lr", mode="before")
    @classmethod
    def _split_rates(cls, value: Any) -> list[str]:
        if not (rates := [rate.strip() for item in listed(value) for rate in item.split(",")]):
            raise ValueError("name at least one rate, as in 2e-5,5e-5")
        return rates

    @field_validator("lr")
    @classmethod
    def _distinct_rates(cls, rates: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({*rates}))

    @field_validator("data", "text_column", "pair_column", "label_column", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str:
        return ",".join(listed(value))

    @field_validator("test_data", mode="before")
    @classmethod
    def _name_tests(cls, value: Any) -> dict[str, str]:
        return _named(value, data_name)

    @property
    def title(self) -> str:
        return self.name or data_name(self.data)

    @property
    def fine_tunes(self) -> bool:
        return "lr" in _TASK_DEFAULTS[self.task]

    def protocol(self) -> dict[str, Any]:
        """Return the settings that a score depends on, beside the model, the examples and the seed."""
        values = self.model_dump(mode="json") | ({"lr": self.lr[0]} if len(self.lr) == 1 else {})
        names = {"task", "max_length", "max_eval", "precision"} | (_FINE_TUNING if self.fine_tunes else set())
        return {name: value for name, value in values.items() if name in names}


class Suite(Checked):
    """Every model on every task."""

    model: dict[str, str] = option(..., "[NAME=]MODEL", "A Hub id, a model's folder or a run folder. Repeats.")
    trust_remote_code: bool = option(False, "", TRUST_HELP)
    reference: str | None = option(
        None, "MODEL", "Test the others against this model, and give their share of its score."
    )
    devices: int | None = option(None, "N", "Fine-tunings to run at once, also on CPU.", "one for each GPU, or 1", ge=1)
    work_dir: Path | None = option(None, "DIR", "Where finished seeds are kept.", WORK_DIR_DEFAULT)
    tasks: tuple[TaskSettings, ...]

    @classmethod
    def load(cls, suite: Path | str | None = None, **flags: Any) -> Self:
        """Load a suite from TOML and flags. Flags override a `[[tasks]]` table, which overrides the top level."""
        values = read_toml(Path(suite), "--suite") if suite else {}
        if "models" in values:
            values["model"] = values.pop("models")
        tables = values.pop("tasks", [{}])
        if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise UserError(f"--suite {suite}: write each task as a [[tasks]] table, with its task and data")
        suite_values = {name: value for name, value in (values | flags).items() if name in cls.model_fields}
        shared, forced = (
            {name: source[name] for name in source.keys() - suite_values.keys()} for source in (values, flags)
        )
        tasks = [
            TaskSettings(**shared | {key.replace("-", "_"): value for key, value in table.items()} | forced)
            for table in tables
        ]
        return cls(**suite_values, tasks=tuple(tasks))

    @field_validator("model", mode="before")
    @classmethod
    def _name_models(cls, value: Any) -> dict[str, str]:
        if not (models := _named(value, str)):
            raise ValueError("name at least one model")
        return models

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if self.reference and not self.reference_name:
            raise ValueError(f"{flag('reference')} {self.reference} is none of the models ({', '.join(self.model)})")
        titles = [task.title for task in self.tasks]
        for title in (title for title in titles if titles.count(title) > 1):
            raise ValueError(f"two tasks are called '{title}'; give each a name")
        for task in (task for task in self.tasks if task.title in task.test_data):
            raise ValueError(f"--test-data is called '{task.title}', as --data is; name it, as in NAME=PATH")
        return self

    @property
    def reference_name(self) -> str | None:
        return next((name for name, model in self.model.items() if self.reference in (name, model)), None)

    @property
    def work_folder(self) -> Path:
        return resolve_work_dir(self.work_dir)


def split_languages(source: str) -> tuple[tuple[str, str] | None, str]:
    """Split `LANG,LANG=SOURCE`, in which the languages may be left out."""
    named = re.fullmatch(f"({LANGUAGE_NAME}),({LANGUAGE_NAME})=(.+)", source)
    return ((named[1], named[2]), named[3]) if named else (None, source)


def data_name(source: str) -> str:
    languages, source = split_languages(source)
    if languages:
        return f"{data_name(source)} {','.join(languages)}"
    if source.count(",") == 1 and not Path(source).expanduser().exists():  # line-aligned files
        paths = [Path(file).expanduser().absolute() for file in source.split(",")]
        return ",".join(path.name if paths[0].name != paths[1].name else path.parent.name for path in paths)
    if source.startswith("hf:"):
        return source.removeprefix("hf:").rpartition("/")[2]
    path = Path(source).expanduser()
    return (path.parent if "*" in path.name else path).resolve().name


def _named(value: Any, default_name: Any) -> dict[str, str]:
    """Parse a table or `[NAME=]VALUE` items into a dict. An existing path such as `runs/lr=1e-4` is never split."""
    if isinstance(value, dict):
        return {str(name): str(item) for name, item in value.items()}
    table: dict[str, str] = {}
    for given in listed(value):
        name, _, item = given.partition("=")
        if not item or Path(given).expanduser().exists() or split_languages(given)[0]:
            name, item = default_name(given), given
        if name in table:
            raise ValueError(f"two are called '{name}'; name each, as in NAME={item}")
        table[name] = item
    return table
