"""Describing a run: `run.json`, and the identity that keeps a folder from being continued as another run."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from streamdistill.config.fields import flag
from streamdistill.config.languages import READING_OPTIONS
from streamdistill.config.settings import PAIR_OPTIONS, kd_weight_text
from streamdistill.distributed import hardware
from streamdistill.engine.spec import RunSpec
from streamdistill.models import configs
from streamdistill.runs.folder import read_run

_LIBRARIES = ("streamdistill", "torch", "deepspeed", "transformers", "tokenizers", "datasets", "pyarrow", "numpy")
# Hardware and logging, and names of things that are compared by content instead. A new setting is fixed by default.
_FREE = {
    "devices",
    "micro_batch_size",
    "activations",
    "compile",
    "cuda_graphs",
    "out",
    "work_dir",
    "time_limit",
    "track",
}
_FREE |= {"log_every", "eval_every", "save_every", "keep_checkpoints", "keep_best", "trust_remote_code"}
_BY_CONTENT = {"teachers", "corpus", "validation", "cache", *READING_OPTIONS}
_BY_CONTENT |= {"recipe", "student", "init", "deepspeed", "precision", "dropout"}
_BY_CONTENT |= {"parallel", "sentence_teacher", *PAIR_OPTIONS}
_BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
_SHAPE = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "max_position_embeddings")
_SHAPE_DETAILS = ("hidden_act", "layer_norm_eps", "type_vocab_size", "initializer_range", "tie_word_embeddings")


def identity(spec: RunSpec) -> dict[str, Any]:
    """Return all that must stay the same when a run continues, each part under the name that a message gives it."""
    student, file = spec.training_config, spec.deepspeed
    parts = {
        flag(name): value for name, value in spec.settings.model_dump(mode="json", exclude=_FREE | _BY_CONTENT).items()
    }
    parts |= {flag(name): value for name, value in _chosen(spec).items()}
    parts |= {
        "--teachers": ",".join(spec.teachers),
        "--validation": ",".join(sorted(spec.validation)) or None,
        "--cache": ",".join(spec.cached) or None,
        "--precision": spec.parallel.precision,
        "--dropout": [*configs.dropout_rates(student).values()],
        "--student": {name: configs.value(student, name) for name in (*_SHAPE, *_SHAPE_DETAILS)},
        "--deepspeed": {name: value for name, value in file.config.items() if name not in _BATCH_KEYS and value != {}}
        | file.adam,
        "--init": "a model" if spec.init_checkpoint else spec.settings.init,
        "the student's tokenizer": spec.tokenizer.kept and spec.tokenizer.kept.digest,
        "the weights of --init": spec.init_checkpoint and spec.init_checkpoint.model.fingerprint,
    }
    parts |= _pair_identity(spec)
    for language, teacher in spec.teachers.items():
        parts[f"the teacher for '{language}'"] = teacher.fingerprint
        parts[f"the tokenizer for '{language}'"] = teacher.vocabulary.fingerprint
        parts[f"the vocabulary learned for '{language}'"] = hashlib.sha256(
            json.dumps(spec.learned[language]).encode()
        ).hexdigest()
        parts[f"the corpus for '{language}'"] = spec.corpora[language].facts.fingerprint
    for language, fingerprint in spec.validation.items():
        parts[f"the validation text for '{language}'"] = fingerprint
    for language, manifest in spec.cached.items():
        parts[f"the cache for '{language}'"] = dict(manifest.settings)
    return parts


def _pair_identity(spec: RunSpec) -> dict[str, Any]:
    if not (pairs := spec.pairs):
        return {"--parallel": None}
    return {flag(name): getattr(spec.settings, name) for name in PAIR_OPTIONS} | {
        "--parallel": " and ".join(",".join(corpus.source.languages) for corpus in pairs.corpora),
        "--parallel-share": pairs.share,
        "--sentence-teacher": ",".join(sorted(spec.settings.sentence_teacher)) or None,
        "the text of --parallel": [corpus.source.store.fingerprint for corpus in pairs.corpora],
        "the sentence teacher": pairs.teacher and pairs.teacher.fingerprint,
    }


def describe_pairs(spec: RunSpec) -> list[dict[str, Any]]:
    """Describe each source of pairs."""
    if not (pairs := spec.pairs):
        return []
    return [
        {
            "languages": [*corpus.source.languages],
            "source": corpus.source.given,
            "pairs": len(corpus),
            "held_out": len(corpus.held_out),
            "empty": corpus.source.empty,
            "in_validation_text": corpus.source.store.in_validation,
            "share": share * pairs.rows / spec.settings.batch_size,
            "passes": passes,
        }
        for corpus, share, passes in zip(
            pairs.corpora, pairs.batcher.sentences.shares, pairs.passes(spec.settings.steps), strict=True
        )
    ]


def _describe_sentence_teacher(spec: RunSpec) -> dict[str, Any] | None:
    if not (teacher := spec.pairs and spec.pairs.teacher):
        return None
    return {"name": teacher.model.source.name, "revision": teacher.model.source.revision, "licence": teacher.licence}


def _chosen(spec: RunSpec) -> dict[str, Any]:
    """Return the values of the settings that were left open until the text and the initial weights were known."""
    names = "lr", "embedding_lr", "embedding_eps", "init_decay", "hidden_weight"
    return {name: getattr(spec.method, name) for name in names}


def describe_run(
    spec: RunSpec, device: torch.device, run_id: str, resumed: bool, compiled: bool, start_scores: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the content of `run.json`. A resumed run may no longer have the teacher that gave its first layers."""
    parallel, settings = spec.parallel, spec.settings
    resolved = _chosen(spec) | {
        "corpus": {language: corpus.facts.sources for language, corpus in spec.corpora.items()},
        "devices": parallel.world_size,
        "micro_batch_size": parallel.micro_batch_size,
        "precision": parallel.precision,
        "dropout": spec.dropout,
        "parallel_share": spec.pairs and spec.pairs.share,
        "out": str(settings.run_folder),
        "work_dir": str(settings.work_folder),
    }
    return {
        "format_version": settings.format_version,
        "id": run_id,
        "settings": settings.model_dump(mode="json") | resolved,
        "languages": {
            language: {
                "teacher": teacher.source.name,
                "revision": teacher.source.revision,
                "licence": teacher.licence,
                "teacher_fingerprint": teacher.fingerprint,
                "vocabulary": spec.union.token_count(language),
                "learned": len(spec.learned[language]),
                "tokenizer_fingerprint": teacher.vocabulary.fingerprint,
                "corpus_fingerprint": spec.corpora[language].facts.fingerprint,
                **asdict(spec.method.languages[language]),
                "cached": language in spec.cached,
                "documents": spec.corpora[language].facts.documents,
                "rows": len(spec.corpora[language]),
                "share": spec.sampler.shares[language],
                "overlap": {other: spec.union.overlap(language, other) for other in spec.teachers},
            }
            for language, teacher in spec.teachers.items()
        },
        "pairs": describe_pairs(spec),
        "sentence_teacher": _describe_sentence_teacher(spec),
        "student": {
            "class": configs.class_name(spec.student),
            "tokenizer": spec.tokenizer.kept.kind if spec.tokenizer.kept else "union",
            "parameters": spec.student_parameters,
            "vocabulary": len(spec.union),
            "layers": spec.student.num_hidden_layers,
            "width": spec.student.hidden_size,
            "positions": spec.max_length,
        },
        "body": (read_run(settings.run_folder) or {}).get("body") if resumed else _describe_backbone(spec),
        "start": asdict(spec.start),
        "start_scores": start_scores,
        "engine": {
            "device": hardware.describe(device),
            "zero_stage": parallel.zero_stage,
            "accumulation": parallel.accumulation,
            "compiled": compiled,
        },
        "identity": identity(spec),
        "versions": {name: _version(name) for name in _LIBRARIES},
    }


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def _describe_backbone(spec: RunSpec) -> dict[str, Any] | None:
    model, earlier = (
        spec.backbone.model,
        getattr(spec.init_checkpoint and spec.init_checkpoint.config, "source_models", []),
    )
    if model is None:
        return None
    name, revision = model.source.name, model.source.revision
    others = [language for language, own in spec.embedding_sources.items() if own.fingerprint != model.fingerprint]
    return {
        "name": name,
        "revision": revision,
        "licence": model.licence,
        "embeddings": others,
        "source_models": earlier,
    }


def summary(spec: RunSpec, device: torch.device) -> str:
    """Describe the student, the loss and the step in a line each."""
    parallel, shares = spec.parallel, []
    for language, share in spec.sampler.shares.items():
        cache = spec.cached.get(language)
        shares.append(
            f"{language} {share:.1%}" + (f" (cached, {cache.settings.mask_passes} mask(s) a row)" if cache else "")
        )
    student = f"{spec.student.model_type}, {spec.student_parameters / 1e6:.1f}M parameters"
    student += f", a vocabulary of {len(spec.union):,}"
    rows = f"{parallel.accumulation} × {parallel.micro_batch_size} rows of {spec.settings.seq_len} tokens each"
    weights = [
        f"{language} × {own.loss_weight:.3g} with λ {kd_weight_text(own.kd_weight)}"
        for language, own in spec.method.languages.items()
    ]
    of_pairs = ""
    if pairs := spec.pairs:
        of_pairs = f"pairs: {pairs.rows} of {spec.settings.batch_size} rows, {pairs.tlm_rows} of them for TLM; "
        of_pairs += f"the most read come up {max(pairs.passes(spec.settings.steps)):,.1f} times\n"
    return (
        f"student: {student}; rows: {', '.join(shares)}\n{of_pairs}"
        f"loss: {', '.join(weights)}; learning rate {spec.method.lr:g}\n"
        f"step: {parallel.world_size} × {hardware.describe(device)}, {rows}, {parallel.precision}, "
        f"ZeRO {parallel.zero_stage}"
    )
