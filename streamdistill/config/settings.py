"""Typed, validated settings: the one place where a default is written. Each field is also a flag."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, ValidationInfo, field_validator, model_validator

from streamdistill.config import presets
from streamdistill.config.fields import Checked, Encoding, flag, option, read_toml
from streamdistill.config.languages import (
    ALSO_FOR_ALL,
    BY_LANGUAGE,
    EVERY_LANGUAGE,
    NO_TEACHER,
    READING_OPTIONS,
    by_language,
    parse_teachers,
    unknown_language,
)
from streamdistill.utils.errors import UserError
from streamdistill.utils.units import parse_duration

RECIPES: dict[str, dict[str, Any]] = {
    "thesis": {"init": "random", "tokenization": "teacher", "targets": "topk", "hidden_weight": 0, "mask_passes": 1}
}
WORK_DIR_VARIABLE = "STREAMDISTILL_WORK_DIR"
WORK_DIR_DEFAULT = f"${WORK_DIR_VARIABLE}, or ~/.cache/streamdistill"
TRUST_HELP = "Run the code that a model brings. On the Hub, name it as ID@COMMIT."
PAIR_OPTIONS = ["parallel_share", "tlm_share", "contrastive_weight", "sentence_weight", "anchor_weight"]
BERT_MASK_RATE = 0.15
# Of run folders, caches and token stores. Under 1, the text and the defaults are as in the first release.
FORMAT_VERSION = 2
_SHORTEST_PAIR_ROW = 5  # two tokens and three special ones
_VALIDATION_BYTES = 2_000_000  # of a larger --validation source, a sample is taken

Precision = Literal["bf16", "fp16", "fp32"]
KdWeight = Literal["auto", "anneal"] | float


def _default_tokenization(earlier: dict[str, Any]) -> str:
    return "teacher" if earlier.get("cache") else "student"


def _is_plain(earlier: Mapping[str, Any]) -> bool:
    return bool(earlier.get("recipe")) or earlier.get("format_version") == 1


def _default_mask_rate(earlier: dict[str, Any]) -> float:
    return BERT_MASK_RATE if _is_plain(earlier) or earlier.get("tokenization") == "teacher" else 0.3


def _default_targets(earlier: dict[str, Any]) -> str:
    return "topk" if _is_plain(earlier) else "tail"


def _default_kd_weight(earlier: Mapping[str, Any]) -> KdWeight:
    return "anneal" if _is_plain(earlier) else "auto"


def _default_hidden_weight(earlier: dict[str, Any]) -> float | None:
    return 30.0 if _is_plain(earlier) else None


def _default_warmup(earlier: dict[str, Any]) -> float:
    """After only a few steps of warm-up, a student can settle on predictions that ignore the context."""
    return 0.01 if earlier.get("recipe") else min(max(0.01, 100 / earlier.get("steps", 1)), 0.1)


class Settings(Checked):
    """Everything that a user can say about a run. Bad values raise `UserError`."""

    teachers: dict[str, str] = option(
        ...,
        "LANG[=MODEL],…",
        f"Each language's teacher: a Hub id, a folder or none. {', '.join(presets.TEACHERS)} have a preset.",
    )
    trust_remote_code: bool = option(False, "", TRUST_HELP)
    corpus: dict[str, tuple[str, ...]] = option(
        {}, "LANG=SOURCE", "A file, folder, glob or hf:NAME[:CONFIG]. Repeats.", "the language's Wikipedia"
    )
    validation: dict[str, tuple[str, ...]] = option(
        {}, "LANG=SOURCE", "Validate on this text, read as the corpus is. Repeats.", "1% of the corpus"
    )
    cache: Path | None = option(None, "DIR", "Train from what `streamdistill cache` stored, with its settings.")
    text_field: dict[str, str] = option(
        {EVERY_LANGUAGE: "text"}, "[LANG=]NAME", "The field or column of a document's text, or its number from 1."
    )
    encoding: dict[str, Encoding] = option(
        {EVERY_LANGUAGE: "utf-8"}, "[LANG=]NAME", "The corpus files' encoding; for parallel text, LANG,LANG=NAME."
    )
    documents: dict[str, Literal["auto", "lines", "paragraphs"]] = option(
        {EVERY_LANGUAGE: "auto"},
        "[LANG=]KIND",
        "What a document is in plain text: lines or paragraphs. auto also recognises formats such as Leipzig's.",
    )
    max_text: dict[str, ByteSize] = option({}, "[LANG=]SIZE", "Use a sample of this much text, such as 100MB. Repeats.")
    seq_len: int = option(512, "N", "Tokens in a training sequence (a row of a batch).", ge=3)
    alpha: float = option(0.7, "X", "Sampling exponent: 1 follows corpus sizes, 0 treats languages alike.", ge=0)
    share: dict[str, float] = option(
        {}, "LANG=X", "Fix a language's share of a batch; --alpha divides the rest. Repeats."
    )
    seed: int = option(0, "N", "Seeds the weights, the order of rows, the masks and dropout.", ge=0, lt=2**63)
    format_version: int = option(
        FORMAT_VERSION,
        "N",
        "1 gives the first release's tokenizer and defaults. A stopped run keeps its own.",
        ge=1,
        le=FORMAT_VERSION,
    )

    recipe: Literal["thesis"] | None = option(
        None, "thesis", "MergeDistill as in Chaudhary's thesis (2023). Other flags override it."
    )
    student: str = option(
        "base", "SIZE|FILE", "base, small, mini, tiny, or a BERT config file.", "base; with --init MODEL, its size"
    )
    init: str = option(
        "teachers", "teachers|random|MODEL", "The initial weights. MODEL is any masked LM, whose architecture it keeps."
    )
    tokenization: Literal["teacher", "student"] = option(
        _default_tokenization,
        "teacher|student",
        "Train on the student's own tokenization, or on each teacher's.",
        "student; with a cache, teacher",
    )
    vocabulary: Literal["union", "used"] = option(
        "union", "union|used", "Keep all tokens, or only those in the corpora and single characters."
    )
    extend_vocab: dict[str, Annotated[int, Field(ge=1, le=1_000_000)]] = option(
        {}, "LANG=N", "Learn N new tokens from a language's corpus. Repeats.", "up to 30,000 if it has no vocabulary"
    )
    mask_rate: float = option(
        _default_mask_rate,
        "X",
        "Share of the tokens to mask.",
        "0.3; 0.15 with --tokenization teacher",
        gt=0,
        le=1,
    )
    mask_passes: int | None = option(
        None, "N", "Static masking, with N masks for each sequence.", "dynamic masking", ge=1
    )
    targets: Literal["topk", "tail"] = option(
        _default_targets,
        "topk|tail",
        "topk: a softmax over the teacher's top k. tail: their probabilities, with all other tokens as one class.",
        "tail",
    )
    top_k: int = option(8, "N", "Teacher predictions kept for each masked token.", ge=1)
    kd_weight: KdWeight | dict[str, KdWeight] = option(
        _default_kd_weight,
        "[LANG=]auto|anneal|X",
        "Weight λ of distillation. auto: 0.6, more for a small corpus. anneal: from 1 to 0. 0 turns it off. Repeats.",
        "auto",
    )
    loss_weight: dict[str, Annotated[float, Field(gt=0)]] = option(
        {},
        "[LANG=]X",
        "How much a language's tokens count in the loss. Repeats.",
        "1; more for a rare language with a teacher",
    )
    hidden_weight: float | None = option(
        _default_hidden_weight,
        "X",
        "Weight, times λ, of matching the live teachers' hidden states.",
        "10; 0 with an --init MODEL that is not shrunk",
        ge=0,
    )
    steps: int = option(250_000, "N", "Optimizer steps.", ge=1)
    batch_size: int = option(128, "N", "Sequences in a step, over all devices.", ge=1)
    lr: float | None = option(None, "X", "Peak learning rate of AdamW.", "1e-4 to 1e-3; `plan` shows it", ge=0)
    embedding_lr: float | None = option(
        None,
        "X",
        "Learning rate of token embeddings, biases and norms.",
        "10 × --lr, up to 3e-3; from random weights, --lr",
        ge=0,
    )
    embedding_eps: float | None = option(
        None, "X", "AdamW's epsilon for token embeddings; it slows rare ones.", "3e-4; from random weights, 1e-8", gt=0
    )
    warmup: float = option(
        _default_warmup,
        "X",
        "Warm-up: a share of the steps if under 1, else a number of steps.",
        "0.01, but 100 steps or a tenth of a short run",
        ge=0,
    )
    lr_decay: Literal["linear", "none"] = option("linear", "linear|none", "How the rate falls after the warm-up.")
    weight_decay: float = option(0.01, "X", "Weight decay; none on biases and norms.", ge=0)
    init_decay: float | None = option(
        None,
        "X",
        "Weight decay towards the initial weights, by X / steps in each step. It limits forgetting.",
        "12 if the student starts as the teacher of a small corpus, else 0",
        ge=0,
    )
    clip_norm: float = option(1.0, "X", "Largest gradient norm; 0 turns clipping off.", ge=0)
    dropout: float | None = option(
        None, "X", "The student's hidden and attention dropout.", "0; 0.1 where it could memorise text", ge=0, lt=1
    )

    parallel: dict[str, tuple[str, ...]] = option(
        {},
        "LANG,LANG=SOURCE",
        "Translations or a dictionary: aligned FILE,FILE, or TSV, CSV, TMX, JSON Lines, parquet or hf:NAME. Repeats.",
    )
    sentence_teacher: dict[str, str] = option(
        {}, "LANG=MODEL", "A sentence encoder whose embedding of this language's side both sides learn."
    )
    parallel_share: float | None = option(
        None, "X", "The share of a batch that is parallel text.", "0.25; less for few pairs in a long run", gt=0, lt=1
    )
    tlm_share: float = option(0.0, "X", "The share of the parallel text that trains with translation LM.", ge=0, le=1)
    contrastive_weight: float = option(0.25, "X", "Weight of the contrastive loss between translations.", ge=0)
    sentence_weight: float = option(2.0, "X", "Weight of the distance from the sentence teacher's embeddings.", ge=0)
    anchor_weight: float | None = option(
        None,
        "X",
        "How far a new language's initial embeddings move to those of their translations.",
        "0.6; 0.4 for those that come from its own teacher",
        ge=0,
        le=1,
    )

    devices: int | None = option(None, "N", "Ranks to launch, also on CPU.", "all visible GPUs, or 1", ge=1)
    micro_batch_size: int | None = option(None, "N", "Sequences in one forward pass on a device.", "what fits", ge=1)
    precision: Literal["auto", Precision] = option("auto", "auto|bf16|fp16|fp32", "For student and teachers.")
    activations: Literal["keep", "recompute"] = option(
        "keep", "keep|recompute", "Recomputing (activation checkpointing) trades time for memory."
    )
    compile: Literal["auto", "on", "off"] = option(
        "auto", "auto|on|off", "Use torch.compile. auto: on a GPU, and in eager mode if that fails."
    )
    cuda_graphs: Literal["on", "off"] = option("off", "on|off", "Replay the compiled parts as CUDA graphs.")
    deepspeed: Path | None = option(None, "FILE", "A DeepSpeed config, such as those in configs/deepspeed.")

    out: Path | None = option(None, "DIR", "The run folder.", "runs/LANG-LANG")
    work_dir: Path | None = option(None, "DIR", "Where tokenized corpora are kept.", WORK_DIR_DEFAULT)
    log_every: int = option(10, "N", "Steps between lines of metrics.jsonl.", ge=1)
    eval_every: int = option(1000, "N", "Steps between validations; 0 turns validation off.", ge=0)
    save_every: int | str = option("15m", "N|TIME", "Steps or time between checkpoints; 0 turns checkpoints off.")
    keep_checkpoints: int = option(2, "N", "How many of the newest checkpoints to keep.", ge=1)
    keep_best: str | None = option(None, "LANG", "Also export the step with this language's lowest validation loss.")
    time_limit: float | None = option(None, "TIME", "Save and stop within this time: 90m, 11h30m, 1-12:00:00.", gt=0)
    track: Literal["wandb"] | None = option(None, "wandb", "Also log to Weights & Biases.")

    def __init__(self, **values: Any) -> None:
        if values.get("cache") and values.get("teachers") is None:
            values["teachers"] = {}  # all of the cache's, which are looked up when the settings are used
        super().__init__(**(RECIPES.get(str(values.get("recipe")), {}) | values))

    @classmethod
    def load(cls, config: Path | str | None = None, **flags: Any) -> Self:
        """Read the settings of a TOML file, overridden by `flags`."""
        values = read_toml(Path(config), "--config") if config else {}
        for name in values.keys() & flags.keys() & set(BY_LANGUAGE):
            # Replacing the whole table would quietly send the file's other languages back to their defaults.
            flags[name] = by_language(name, values[name]) | by_language(name, flags[name])
        return cls(**(values | flags))

    def given(self) -> dict[str, Any]:
        """Return the values that were chosen, not left at their default."""
        return self.model_dump(include=self.model_fields_set, exclude_none=True)

    def for_cache(self) -> Self:
        """Return the settings for writing a cache, which is always in its teachers' tokens."""
        for language in (language for language, model in self.teachers.items() if model == NO_TEACHER):
            raise UserError(f"'{language}' has no teacher, so it has no predictions to cache; name it only in `train`")
        fixed = {"tokenization": "teacher", "vocabulary": "union", "extend_vocab": {}, "validation": {}}
        return type(self)(**self.without_pairs().given() | fixed)

    def without_pairs(self) -> Self:
        of_pairs = {"parallel", "sentence_teacher", *PAIR_OPTIONS}
        given = {name: value for name, value in self.given().items() if name not in of_pairs}
        if "encoding" in given:
            given["encoding"] = {name: value for name, value in self.encoding.items() if name not in self.parallel}
        return type(self)(**given)

    def for_validation(self) -> Self:
        """Return settings under which the `--validation` sources are read as corpora."""
        return self.model_copy(update={"corpus": self.validation, "max_text": {EVERY_LANGUAGE: _VALIDATION_BYTES}})

    @property
    def has_teachers(self) -> bool:
        """Whether every teacher is named. Beside a cache, some may be left for it to name."""
        return bool(self.teachers) and all(self.teachers.values())

    def kd_weight_of(self, language: str) -> KdWeight:
        if self.teachers[language] == NO_TEACHER:
            return 0.0
        table = {EVERY_LANGUAGE: _default_kd_weight(vars(self))} | self._table("kd_weight")
        return table.get(language, table[EVERY_LANGUAGE])

    def loss_weight_of(self, language: str) -> float | None:
        return self.loss_weight.get(language, self.loss_weight.get(EVERY_LANGUAGE))

    @property
    def is_plain(self) -> bool:
        """Whether no default adapts to the text or the initial weights, as under a recipe or format version 1."""
        return _is_plain(vars(self))

    @property
    def distilled(self) -> list[str]:
        """The languages whose teachers are asked in the step."""
        return [language for language in self.teachers if self.kd_weight_of(language) != 0]

    def learns_vocabulary(self, language: str) -> bool:
        """Tell whether the language learns a vocabulary, as neither a teacher nor `--init` brings one."""
        return self.teachers[language] == NO_TEACHER and self.init in ("random", "teachers")

    def sources(self, language: str) -> tuple[str, ...]:
        return self.corpus.get(language, (presets.default_corpus(language),))

    def reading_options(self, language: str) -> dict[str, Any]:
        """Return how to read a language's corpus. A `--text-field` for all languages skips the default corpora."""
        options = {}
        for name in READING_OPTIONS:
            table = type(self).model_fields[name].default
            if name != "text_field" or language in self.corpus:
                table = table | getattr(self, name)
            options[name] = table.get(language, table.get(EVERY_LANGUAGE))
        if self.format_version == 1 and options["documents"] == "auto":
            options["documents"] = "lines"
        return options

    def pair_encoding(self, languages: tuple[str, str]) -> str:
        return self.encoding.get(",".join(languages), self.encoding.get(EVERY_LANGUAGE, "utf-8"))

    @property
    def run_folder(self) -> Path:
        return self.out or Path("runs", "-".join(self.teachers))

    @property
    def cache_folder(self) -> Path:
        """Where the `cache` command writes."""
        return self.out or Path("cache")

    @property
    def work_folder(self) -> Path:
        return resolve_work_dir(self.work_dir)

    @property
    def warmup_steps(self) -> int:
        return round(self.warmup * self.steps if self.warmup < 1 else self.warmup)

    @property
    def save_steps(self) -> int:
        """Steps between checkpoints, or 0 if they go by time."""
        return self.save_every if isinstance(self.save_every, int) else 0

    @property
    def save_seconds(self) -> float:
        return parse_duration(self.save_every) if isinstance(self.save_every, str) else math.inf

    def _table(self, name: str) -> dict[str, Any]:
        value = getattr(self, name)
        return value if isinstance(value, dict) else {EVERY_LANGUAGE: value}

    @field_validator("teachers", mode="before")
    @classmethod
    def _resolve_presets(cls, value: Any) -> dict[str, str]:
        return parse_teachers(value)

    @field_validator("corpus", "validation", "parallel", mode="before")
    @classmethod
    def _group_sources(cls, value: Any, info: ValidationInfo) -> dict[str, list[str]]:
        return by_language(str(info.field_name), value)

    @field_validator("sentence_teacher", "share", "extend_vocab", "loss_weight", *READING_OPTIONS, mode="before")
    @classmethod
    def _last_value(cls, value: Any, info: ValidationInfo) -> dict[str, str]:
        return {language: values[-1] for language, values in by_language(str(info.field_name), value).items()}

    @field_validator("time_limit", mode="before")
    @classmethod
    def _seconds(cls, value: Any) -> float | None:
        return None if value is None else parse_duration(str(value))

    @field_validator("save_every", mode="before")
    @classmethod
    def _steps_or_time(cls, value: Any) -> int | str:
        if re.fullmatch(r"\d+(\.0*)?", text := str(value).strip()):
            return int(float(text))
        with suppress(ValueError):
            if re.search("[smhd:]", text) and parse_duration(text) > 0:
                return text
        raise ValueError(f"expected a number of steps, or a time such as 15m, got {text!r}")

    @field_validator("out", "cache", "deepspeed", "work_dir", "student")
    @classmethod
    def _expand_home(cls, value: Path | str | None) -> Path | str | None:
        """Expand `~`, which no shell does in a config file, in Python or after `--flag=`."""
        return value and type(value)(os.path.expanduser(value))  # noqa: PTH111

    @field_validator("kd_weight", mode="before")
    @classmethod
    def _weights_in_range(cls, value: Any) -> KdWeight | dict[str, KdWeight]:
        table = {language: _kd_weight(values[-1]) for language, values in by_language("kd_weight", value).items()}
        return table[EVERY_LANGUAGE] if table.keys() == {EVERY_LANGUAGE} else table

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if not self.has_teachers and self.cache:
            return self  # the rest is checked once the cache has named them
        if not self.teachers:
            raise ValueError("--teachers: name at least one language, as in mt,it")
        for language in (language for language, model in self.teachers.items() if not model):
            raise ValueError(unknown_language(language))
        if self.cache and self.tokenization == "student":
            raise ValueError("a cache holds rows in its teachers' tokens; drop --tokenization student, or --cache")
        if self.vocabulary == "used" and self.tokenization == "teacher":
            raise ValueError(
                "--vocabulary used goes by the student's tokens, which a cache and --tokenization teacher lack"
            )
        if self.time_limit and not self.save_every:
            raise ValueError("--time-limit stops the run at a checkpoint, which --save-every 0 turns off")
        if self.keep_best and not self.eval_every:
            raise ValueError("--keep-best goes by the validation loss, which --eval-every 0 turns off")
        named = {name: [*self._table(name)] for name in BY_LANGUAGE} | {"keep_best": [*filter(None, [self.keep_best])]}
        named["parallel"] = [language for pair in self.parallel for language in pair.split(",")]
        for key in (key for key in self.encoding if "," in key and key not in self.parallel):
            raise ValueError(f"--encoding names '{key}', and no --parallel has those languages in that order")
        named["encoding"] = [key for key in self.encoding if "," not in key]
        for name, languages in named.items():
            known = [*self.teachers, EVERY_LANGUAGE] if name in ALSO_FOR_ALL else self.teachers
            for language in (language for language in languages if language not in known):
                raise ValueError(
                    f"{flag(name)} names '{language}', which is not in --teachers ({', '.join(self.teachers)})"
                )
        for language, weight in self._table("kd_weight").items():
            if weight != 0 and self.teachers.get(language) == NO_TEACHER:
                raise ValueError(f"--kd-weight {language}={weight} needs a teacher, and '{language}' has none")
        if self.tokenization == "teacher" and not all(map(self.learns_vocabulary, self.extend_vocab)):
            raise ValueError(
                "--extend-vocab adds tokens that only the student's tokenizer has, which a cache, --recipe thesis "
                "and --tokenization teacher rule out"
            )
        total = sum(self.share.values())
        if not all(share > 0 for share in self.share.values()):
            raise ValueError("--share must be above 0; leave a language out of --teachers to drop it")
        if self.share.keys() == self.teachers.keys():
            if abs(total - 1) > 1e-6:
                raise ValueError(f"--share fixes every language, so the shares must add up to 1, not {total:g}")
        elif total >= 1:
            raise ValueError(f"--share adds up to {total:g}, which leaves nothing for the other languages")
        return self

    @model_validator(mode="after")
    def _pair_settings_agree(self) -> Self:
        if not self.parallel:
            for name in PAIR_OPTIONS:
                if getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"{flag(name)} is about pairs, and there are none; add --parallel, or drop it")
        elif self.format_version == 1:
            raise ValueError("a run of format version 1 cannot take --parallel; choose another folder with --out")
        elif self.seq_len < _SHORTEST_PAIR_ROW:
            raise ValueError(f"--seq-len {self.seq_len} cannot hold a pair; use {_SHORTEST_PAIR_ROW} or more")
        paired = {language for pair in self.parallel for language in pair.split(",")}
        for language in self.sentence_teacher.keys() - paired:
            raise ValueError(f"--sentence-teacher reads the '{language}' side of pairs, and --parallel gives none")
        if len({*self.sentence_teacher.values()}) > 1:
            raise ValueError("--sentence-teacher names two models, whose embeddings do not compare; keep one")
        return self


def resolve_work_dir(given: Path | None) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(given or os.environ.get(WORK_DIR_VARIABLE) or cache / "streamdistill").expanduser()


def kd_weight_text(weight: str | float) -> str:
    return "1 to 0" if weight == "anneal" else f"{weight:.3g}"


def _kd_weight(value: str) -> KdWeight:
    with suppress(ValueError):
        if value in ("auto", "anneal"):
            return "auto" if value == "auto" else "anneal"
        if 0 <= float(value) <= 1:
            return float(value)
    raise ValueError(f"expected 'auto', 'anneal' or a number from 0 to 1, got {value!r}")
