"""Write the exported student's model card. It names no local path, since it is made to be uploaded."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from streamdistill.config.fields import flag
from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import PAIR_OPTIONS
from streamdistill.readers.pairs.sources import split_source
from streamdistill.readers.sources import HUB_PREFIX
from streamdistill.utils import cards
from streamdistill.utils.markup import markdown_table

_MASKED_LM = "- Devlin, Chang, Lee & Toutanova (2019). BERT. NAACL."
_DISTILLATION = """\
- Khanuja, Johnson & Talukdar (2021). MergeDistill. Findings of ACL.
- Chaudhary (2023). Multi-Teacher Distillation for Pretraining a Low-Resource Language. Thesis, University of Malta."""
_SENTENCE_TEACHER = "- Reimers & Gurevych (2020). Making Monolingual Sentence Embeddings Multilingual. EMNLP."
_BIBTEX = """\
```bibtex
@misc{{streamdistill,
  title = {{streamdistill: merging language models by distillation from live teachers}},
  note = {{Software, version {version}}}
}}
```"""
_FILL_MASK = """\
from transformers import pipeline

fill_mask = pipeline("fill-mask", model=FOLDER)
fill_mask(f"{before} {fill_mask.tokenizer.mask_token} {after}")"""
_EMBED = "from sentence_transformers import SentenceTransformer\n\nSentenceTransformer(FOLDER).encode(sentences)"
_UNSTATED = "not stated"
_SETTINGS = ["steps", "batch_size", "seq_len", "lr", "warmup", "lr_decay", "weight_decay", "clip_norm", "dropout"]
_SETTINGS += ["precision", "seed", "alpha", "share", "max_text", "mask_rate", "mask_passes", "tokenization"]
_SETTINGS += ["vocabulary", "extend_vocab", "loss_weight", "embedding_lr", "embedding_eps", "init_decay"]
_OF_DISTILLATION = ["kd_weight", "hidden_weight", "targets", "top_k"]
_SCORES = {"loss": "loss", "accuracy": "accuracy", "start_loss": "loss at the start"}
_SCORES |= {"start_accuracy": "accuracy at the start", "frequency_accuracy": "accuracy of the commonest token"}
_TEACHERS_SCORES = {"teacher_loss": "teacher's loss", "teacher_accuracy": "teacher's accuracy"}
_EMBEDDING_NOTE = "The mean of the last hidden states is a sentence's embedding; `SentenceTransformer` loads it so."
_SCORES_NOTE = (
    "On masked tokens, from one training run. A loss is in nats a token, so neither figure compares with that of a "
    "model with another tokenizer. Accuracy leaves out the tokens that stay visible."
)

Run = Mapping[str, Any]
ScoreTable = Mapping[str, Mapping[str, float]]  # by language, or by direction of retrieval


def model_card(run: Run, step: int, validation: ScoreTable, retrieval: ScoreTable | None = None) -> str:
    """Return the card's Markdown, given `run.json`'s content, a step and the validation metrics at it."""
    student, steps, models = run["student"], run["settings"]["steps"], source_models(run)
    distilled, version = _distilled(run), run["versions"]["streamdistill"]
    method = f"distillation for {', '.join(distilled)} and " * bool(distilled) + "masked language modelling"
    usage = [_FILL_MASK, *[_EMBED] * bool(run.get("pairs"))]
    parts = [
        f"# {'A BERT' if student['class'] == 'BertForMaskedLM' else 'An encoder'} for {', '.join(run['languages'])}",
        f"A stock `{student['class']}` with {student['layers']} layers of width {student['width']}, "
        f"{student['parameters']:,} parameters and a vocabulary of {student['vocabulary']:,} tokens, "
        f"trained by {method} with streamdistill {version}. "
        f"It reads up to {student['positions']:,} tokens; load its tokenizer with `AutoTokenizer`. "
        f"These are the weights after step {step:,} of {steps:,}.",
        "## Usage",
        *(f"```python\n{code}\n```" for code in usage),
        "## Source models and licences",
        *([markdown_table(("role", "model", "revision", "licence"), models, left=4)] if models else ()),
        *(cards.licence_sentence(*source) for source in _weight_sources(models).items()),
        *(() if run["body"] else ["The student began with random weights."]),
        "The licences of the corpora and of any other source model may limit its use too.",
        "## Corpora",
        markdown_table(("language", "sources", "documents", "rows", "share of rows"), _corpora(run), left=2),
        *_pairs(run),
        "## Settings",
        markdown_table(("flag", "value"), _settings(run), left=2),
        *(("## Held-out text", _SCORES_NOTE, _held_out_table(run, validation)) if validation else ()),
    ]
    if retrieval:
        found = [[name, f"{scores['p_at_1']:.1%}", f"{scores['mrr']:.1%}"] for name, scores in retrieval.items()]
        parts += ["## Held-out pairs", markdown_table(("retrieval", "P@1", "MRR"), found)]
    works = [_MASKED_LM, *[_DISTILLATION] * bool(distilled), *[_SENTENCE_TEACHER] * bool(run.get("sentence_teacher"))]
    parts += [cards.CITATIONS, _BIBTEX.format(version=version), "The method builds on:", "\n".join(works)]
    return cards.joined(_metadata(run, validation), "\n\n".join(parts) + "\n")


def source_models(run: Run) -> list[list[str]]:
    """Return the role, name, revision and licence of each model that the student derives from."""
    backbone, distilled, models = run["body"] or {}, _distilled(run), {}
    for language, facts in run["languages"].items():
        roles = ["teacher"] * (language in distilled) + ["embeddings"] * (language in backbone.get("embeddings", ()))
        for role in (roles or ["vocabulary"]) if facts["teacher"] != NO_TEACHER else ():
            models[f"{role} for {language}"] = facts | {"name": facts["teacher"]}
    if teacher := run.get("sentence_teacher"):
        models["sentence teacher"] = teacher
    rows = [
        [role, name, model["revision"] or "", model["licence"] or _UNSTATED]
        for role, model in (models | ({"first layers": backbone} if backbone else {})).items()
        for name in [model["name"] if model["revision"] else cards.local_name(model["name"])]
    ]
    earlier = [
        [f"earlier: {role.removeprefix('earlier: ')}", *rest] for role, *rest in backbone.get("source_models", ())
    ]
    return rows + earlier


def _distilled(run: Run) -> list[str]:
    return [language for language, facts in run["languages"].items() if facts["kd_weight"]]


def _weight_sources(models: list[list[str]]) -> dict[str, str | None]:
    """Return the licence of each source model whose weights the student has inherited."""
    inherited = (row for row in models if re.match("(earlier: )?(first layers|embeddings)", row[0]))
    return {name: None if licence == _UNSTATED else licence for _, name, _, licence in inherited}


def _metadata(run: Run, validation: ScoreTable) -> dict[str, Any]:
    sources = [source for sources in run["settings"]["corpus"].values() for source in sources]
    sources += [pairs["source"] for pairs in run.get("pairs", ())]
    backbone = run["body"]
    datasets = {source.split(":")[1] for source in sources if source.startswith(HUB_PREFIX) and _is_public(source)}
    metadata = {
        "language": [code for code in run["languages"] if re.fullmatch("[a-z]{2,3}", code)],  # the Hub refuses others
        **cards.inherited_licence(_weight_sources(source_models(run)).values()),
        "base_model": backbone and backbone["revision"] and backbone["name"],
        "datasets": sorted(datasets),
        "library_name": "transformers",
        "pipeline_tag": "fill-mask",
        "tags": ["streamdistill", *["sentence-transformers"] * bool(run.get("pairs"))],
    }
    scores = (
        cards.Score("fill-mask", f"held-out {language} text", "accuracy", 100 * own["accuracy"])
        for language, own in validation.items()
        if "accuracy" in own
    )
    cards.add_results(metadata, "-".join(run["languages"]), scores)
    return {name: value for name, value in metadata.items() if value}


def _held_out_table(run: Run, validation: ScoreTable) -> str:
    """Tabulate the validation scores, with the teachers' only if the student reads the same tokens as they do."""
    titles = _SCORES | (_TEACHERS_SCORES if run["settings"]["tokenization"] == "teacher" else {})
    names = [name for name in titles if any(name in scores for scores in validation.values())]
    rows = (
        [language, *(format(own[name], ".3f" if "loss" in name else ".1%") if name in own else "" for name in names)]
        for language, own in validation.items()
    )
    return markdown_table(["language", *map(titles.__getitem__, names)], rows)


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
