"""What a run would do. Nothing is trained, but the teachers are fetched and the corpora tokenized."""

from dataclasses import dataclass
from typing import Any

from streamdistill.analysis.health import Health, measure_health, sample
from streamdistill.config.settings import Settings
from streamdistill.distributed import hardware, launch
from streamdistill.engine.describe import describe_pairs
from streamdistill.engine.spec import RunSpec, plan_spec
from streamdistill.models.configs import class_name
from streamdistill.models.families import family_of
from streamdistill.teachers.live import Scorer
from streamdistill.utils.files import folder_bytes
from streamdistill.utils.progress import Progress

_TOKENIZER_BYTES = 25  # for each token
_LOG_BYTES = 800  # for each logged step, in metrics.jsonl and TensorBoard


@dataclass(frozen=True)
class LanguagePlan:
    teacher: str
    revision: str | None
    cached: bool
    architecture: str
    parameters: int
    vocabulary: int
    learned: int  # tokens beside those
    overlap: dict[str, int]  # tokens shared with each language's teacher
    documents: int
    sequences: int
    validation_sequences: int
    natural_share: float
    share: float
    passes: float
    loss_weight: float
    kd_weight: str | float
    teacher_seq_len: int  # of the rows that its teacher reads
    health: Health | None  # of its teacher, if it has one


@dataclass(frozen=True)
class Plan:
    languages: dict[str, LanguagePlan]
    union_vocabulary: int
    student_parameters: int
    architecture: str  # the student's, and why
    tokenizer: str  # the student's, and why
    start: str  # where the initial weights come from
    steps: int
    batch_size: int
    seq_len: int
    alpha: float
    top_k: int
    lr: float
    dropout: float
    init_decay: float
    tokenization: str
    matched: list[str]  # the languages whose teachers' hidden states the student learns
    device: str
    devices: int
    micro_batch_size: int
    accumulation: int
    precision: str
    zero_stage: int
    compile: bool
    estimated_memory: dict[str, int]  # bytes on each device
    device_memory: int
    disk: dict[str, int]  # bytes, at the most
    pairs: list[dict[str, Any]]  # each source, as in `run.json`


def make_plan(settings: Settings, progress: Progress) -> Plan:
    ranks, device = launch.rank_count(settings.devices), hardware.local_device()
    spec = plan_spec(settings, ranks, progress)
    parallel, settings, teachers = spec.parallel, spec.settings, spec.load_teachers(device)
    drawn, all_rows = spec.sampler.drawn(settings.steps), sum(map(len, spec.corpora.values()))

    languages: dict[str, LanguagePlan] = {}
    with progress.task("trying the teachers", len(spec.teachers)) as advance:
        for language, teacher in spec.teachers.items():
            corpus = spec.corpora[language]
            batch = sample(corpus, settings.seq_len)
            scorer = Scorer(teachers[language], settings.top_k, device) if language in spec.live else None
            languages[language] = LanguagePlan(
                teacher=teacher.source.name,
                revision=teacher.source.revision,
                cached=language in spec.cached,
                architecture=teacher.architecture,
                parameters=teacher.parameters,
                vocabulary=spec.union.token_count(language),
                learned=len(spec.learned[language]),
                overlap={other: spec.union.overlap(language, other) for other in spec.teachers if other != language},
                documents=corpus.facts.documents,
                sequences=len(corpus),
                validation_sequences=len(corpus.validation()),
                natural_share=len(corpus) / all_rows,
                share=spec.sampler.shares[language],
                passes=drawn[language] / len(corpus),
                loss_weight=spec.method.languages[language].loss_weight,
                kd_weight=spec.method.languages[language].kd_weight,
                teacher_seq_len=batch.teacher.length,
                health=measure_health(batch, scorer, settings.top_k, corpus.facts, spec.union, language)
                if teacher.exists
                else None,
            )
            advance(len(languages))

    memory = parallel.memory
    # A new checkpoint is whole before the oldest goes, and so is a new best step.
    saves = -(-settings.steps // (settings.save_steps or 1)) if settings.save_every else 0
    held = min(settings.keep_checkpoints + 1, saves)
    tokenizer = _TOKENIZER_BYTES * len(spec.union)
    disk = {
        "tokens": sum(map(folder_bytes, spec.stores)),
        "checkpoints": held * (spec.checkpoint_bytes + tokenizer),
        "model": (3 if settings.keep_best else 1) * (4 * spec.student_parameters + tokenizer),
        "logs": _LOG_BYTES * (settings.steps // settings.log_every + 1),
    }
    return Plan(
        languages=languages,
        union_vocabulary=len(spec.union),
        student_parameters=spec.student_parameters,
        architecture=_architecture(spec),
        tokenizer=spec.tokenizer.description,
        start=spec.backbone.description,
        steps=settings.steps,
        batch_size=settings.batch_size,
        seq_len=settings.seq_len,
        alpha=settings.alpha,
        top_k=settings.top_k,
        lr=spec.method.lr,
        dropout=spec.dropout,
        init_decay=spec.method.init_decay,
        tokenization=settings.tokenization,
        matched=spec.matched,
        device=hardware.describe(device),
        devices=ranks,
        micro_batch_size=parallel.micro_batch_size,
        accumulation=parallel.accumulation,
        precision=parallel.precision,
        zero_stage=parallel.zero_stage,
        compile=parallel.compile,
        estimated_memory={
            "student": memory.student,
            "teachers": memory.teachers,
            "activations": memory.per_row * parallel.micro_batch_size,
            "runtime": memory.runtime,
            "total": memory.total(parallel.micro_batch_size),
        },
        device_memory=hardware.memory_per_rank(device, ranks),
        disk=disk | {"total": sum(disk.values())},
        pairs=describe_pairs(spec),
    )


def _architecture(spec: RunSpec) -> str:
    student, backbone = spec.student, spec.backbone
    if backbone.architecture:
        reason = f"as {backbone.architecture.model.source.name} is one"
    else:
        reason = "as its first layers fit one" if backbone.model else "as it starts from no model"
    step = "" if family_of(student) else "; it trains through its stock forward pass, which is slower"
    return f"{class_name(student)} of {student.num_hidden_layers} × {student.hidden_size}, {reason}{step}"
