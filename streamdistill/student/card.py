"""Write the exported student's model card. It names no local path, since it is made to be uploaded."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from streamdistill.config.fields import flag
from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import PAIR_OPTIONS
from streamdistill.readers.pairs.sources import split_source
from streamdistill.readers.sources import HUB_PREFIX
from streamdistill.utils.markup import markdown_table

CITATIONS = "## Citations"
_WORKS = """\
- Khanuja, Johnson & Talukdar (2021). MergeDistill. Findings of ACL.
- Chaudhary (2023). Multi-Teacher Distillation for Pretraining a Low-Resource Language. Thesis, University of Malta.
- Devlin, Chang, Lee & Toutanova (2019). BERT. NAACL."""
_SETTINGS = ["steps", "batch_size", "seq_len", "lr", "warmup", "lr_decay", "weight_decay", "clip_norm", "dropout"]
_SETTINGS += ["precision", "seed", "alpha", "share", "max_text", "mask_rate", "mask_passes", "tokenization"]
_SETTINGS += ["vocabulary", "extend_vocab", "loss_weight", "embedding_lr", "embedding_eps", "init_decay"]
_OF_DISTILLATION = ["kd_weight", "hidden_weight", "targets", "top_k"]
_SCORES = {"loss": ".3f", "accuracy": ".1%", "teacher_loss": ".3f", "teacher_accuracy": ".1%"}
_EMBEDDING_NOTE = "The mean of the last hidden states is a sentence's embedding; `SentenceTransformer` loads it so."
_SCORES_NOTE = "On masked tokens, each model in its own. Accuracy leaves out those that stay visible."

Run = Mapping[str, Any]
ScoreTable = Mapping[str, Mapping[str, float]]  # by language, or by direction of retrieval


def model_card(run: Run, step: int, validation: ScoreTable, retrieval: ScoreTable | None = None) -> str:
    """Return the card's Markdown, given `run.json`'s content, a step and the validation metrics at it."""
    student, steps, models = run["student"], run["settings"]["steps"], source_models(run)
    parts = [
        f"---\n{_metadata(run)}\n---",
        f"# {'A BERT' if student['class'] == 'BertForMaskedLM' else 'An encoder'} for {', '.join(run['languages'])}",
        f"A stock `{student['class']}` with {student['layers']} layers of width {student['width']}, "
        f"{student['parameters']:,} parameters and a vocabulary of {student['vocabulary']:,} tokens, "
        f"trained with streamdistill {run['versions']['streamdistill']}. "
        f"It reads up to {student['positions']:,} tokens; load its tokenizer with `AutoTokenizer`. "
        f"These are the weights after step {step:,} of {steps:,}.",
        "## Source models",
        *(() if run["body"] else ["The student began with random weights."]),
        *([markdown_table(("role", "model", "revision", "licence"), models, left=4)] if models else ()),
        "The licences of source models and corpora may limit the use of this model.",
        "## Corpora",
        markdown_table(("language", "sources", "documents", "rows", "share of rows"), _corpora(run), left=2),
        *_pairs(run),
        "## Settings",
        markdown_table(("flag", "value"), _settings(run), left=2),
    ]
    if validation:
        header = ("language", "loss", "accuracy", "teacher's loss", "teacher's accuracy")
        rows = (
            [language, *(format(scores[name], form) if name in scores else "" for name, form in _SCORES.items())]
            for language, scores in validation.items()
        )
        parts += ["## Held-out text", _SCORES_NOTE, markdown_table(header, rows)]
    if retrieval:
        found = [[name, f"{scores['p_at_1']:.1%}", f"{scores['mrr']:.1%}"] for name, scores in retrieval.items()]
        parts += ["## Held-out pairs", markdown_table(("retrieval", "P@1", "MRR"), found)]
    return "\n\n".join([*parts, CITATIONS, _WORKS]) + "\n"


def _metadata(run: Run) -> str:
    sources = [source for sources in run["settings"]["corpus"].values() for source in sources]
    sources += [pairs["source"] for pairs in run.get("pairs", ())]
    backbone = run["body"]
    languages = [code for code in run["languages"] if re.fullmatch("[a-z]{2,3}", code)]  # the Hub refuses others
    datasets = {source.split(":")[1] for source in sources if source.startswith(HUB_PREFIX) and _is_public(source)}
    return ModelCardData(
        language=languages or None,
        base_model=backbone["name"] if backbone and backbone["revision"] else None,
        datasets=sorted(datasets) or None,
        library_name="transformers",
        pipeline_tag="fill-mask",
        tags=["streamdistill", *["sentence-transformers"] * bool(run.get("pairs"))],
    ).to_yaml()


def source_models(run: Run) -> list[list[str]]:
    """Return the role, name, revision and licence of each model that the student derives from."""
    models = {
        f"teacher for {language}": facts | {"name": facts["teacher"]}
        for language, facts in run["languages"].items()
        if facts["teacher"] != NO_TEACHER
    }
    if teacher := run.get("sentence_teacher"):
        models["sentence teacher"] = teacher
    backbone = run["body"] or {}
    rows = [
        [role, name, model["revision"] or "", model["licence"] or "not stated"]
        for role, model in (models | ({"first layers": backbone} if backbone else {})).items()
        for name in [model["name"] if model["revision"] else f"{Path(model['name']).name} (a local model)"]
    ]
    earlier = [
        [f"earlier: {role.removeprefix('earlier: ')}", *rest] for role, *rest in backbone.get("source_models", ())
    ]
    return rows + earlier


def _corpora(run: Run) -> Iterator[list[str]]:
    for language, facts in run["languages"].items():
        sources = run["settings"]["corpus"][language]
        names = ", ".join(map(_source_name, sources))
        yield [language, names, f"{facts['documents']:,}", f"{facts['rows']:,}", f"{facts['share']:.1%}"]


def _pairs(run: Run) -> list[str]:
    rows = [
        [
            ", ".join(pairs["languages"]),
            ", ".join(map(_source_name, split_source(pairs["source"]))),
            f"{pairs['pairs']:,}",
        ]
        for pairs in run.get("pairs", ())
    ]
    return ["## Pairs", _EMBEDDING_NOTE, markdown_table(("languages", "source", "pairs"), rows, left=2)] * bool(rows)


def _source_name(source: str) -> str:
    return source if _is_public(source) else f"{Path(source).name} (local)".lstrip()


def _is_public(source: str) -> bool:
    return bool(re.fullmatch(rf"{HUB_PREFIX}\w[\w.-]*(/[\w.-]+)?(:.*)?", source))


def _settings(run: Run) -> Iterator[list[str]]:
    weights = {language: facts["kd_weight"] for language, facts in run["languages"].items()}
    loss_weights = {language: facts.get("loss_weight", 1) for language, facts in run["languages"].items()}
    settings = run["settings"] | {"kd_weight": weights, "loss_weight": loss_weights}
    names = _SETTINGS + _OF_DISTILLATION * any(weights.values()) + PAIR_OPTIONS * bool(run.get("pairs"))
    for name in (name for name in names if settings.get(name) not in (None, {})):
        table = settings[name] if isinstance(settings[name], dict) else {"*": settings[name]}
        yield [flag(name), ", ".join(f"{language}={value}".removeprefix("*=") for language, value in table.items())]
