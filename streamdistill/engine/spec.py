"""From settings to a `RunSpec`: everything about a run that is decided before any model is loaded."""

from collections.abc import Container, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedConfig

from streamdistill.config.deepspeed import DeepSpeedFile, read_deepspeed_file
from streamdistill.config.settings import Settings
from streamdistill.data.corpus import Corpus, RowSource
from streamdistill.data.pairs.store import PairStore
from streamdistill.data.sampler import Sampler
from streamdistill.data.store import TokenStore
from streamdistill.distributed import hardware
from streamdistill.distributed.launch import prepared_once
from streamdistill.distributed.ranks import Ranks
from streamdistill.engine.languages import unite_languages
from streamdistill.engine.method import Method, choose_method
from streamdistill.engine.pair_spec import PairSpec, build_pair_spec, check_sides
from streamdistill.engine.parallel import ModelSizes, ParallelConfig, choose_parallel, fixed_micro_batch_size
from streamdistill.engine.prepare import Prepared, prepare
from streamdistill.models import configs
from streamdistill.models.families import family_of
from streamdistill.models.load import TeacherInfo
from streamdistill.models.weights import max_length
from streamdistill.runs import checkpoints
from streamdistill.runs import folder as run_folder
from streamdistill.student.config import parameter_count, student_config
from streamdistill.student.init.checkpoint import InitCheckpoint, find_init_checkpoint
from streamdistill.student.init.source import Backbone, Start, choose_backbone, may_give_architecture
from streamdistill.student.tokenizer import TokenizerChoice, choose_tokenizer, config_fields
from streamdistill.teachers.cache.checks import adopt_cache_settings
from streamdistill.teachers.cache.manifest import Manifest
from streamdistill.teachers.cache.reading import CachedCorpus, teacher_with_weights
from streamdistill.teachers.live import LiveTeacher, load_teachers
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress
from streamdistill.vocabulary.union import UnionVocabulary, token_ids


@dataclass(frozen=True)
class RunSpec:
    settings: Settings
    deepspeed: DeepSpeedFile
    parallel: ParallelConfig
    teachers: dict[str, TeacherInfo]
    corpora: dict[str, RowSource]
    cached: dict[str, Manifest]  # the languages that need no live teacher
    sampler: Sampler
    union: UnionVocabulary
    tokenizer: TokenizerChoice
    student: PreTrainedConfig
    student_parameters: int
    init_checkpoint: InitCheckpoint | None
    stores: set[Path]  # the token stores in use
    validation: dict[str, str]  # the fingerprint of each `--validation` text
    learned: dict[str, tuple[str, ...]]  # tokens beside each teacher's
    pairs: PairSpec | None
    prepared: Prepared  # what all this was built from

    @cached_property
    def languages(self) -> list[str]:
        """In the order of their rows in a batch."""
        return sorted(self.teachers)

    @property
    def live(self) -> dict[str, TeacherInfo]:
        return {name: teacher for name, teacher in self.teachers.items() if teacher.exists and name not in self.cached}

    @property
    def live_distilled(self) -> list[str]:
        """The languages whose teachers run in the step."""
        return [language for language in self.settings.distilled if language in self.live]

    @property
    def matched(self) -> list[str]:
        """The languages whose teachers' hidden states the student learns."""
        start = self.init_checkpoint and self.init_checkpoint.model
        if not self.method.hidden_weight or (start and not start.has_hidden_states):
            return []
        return [language for language in self.live_distilled if self.teachers[language].has_hidden_states]

    @property
    def projected(self) -> list[str]:
        """Those of them that need a projection. A teacher that the student starts as is matched directly."""
        direct = self.start.copied if family_of(self.student) else ()
        return [language for language in self.matched if language not in direct]

    @cached_property
    def start(self) -> Start:
        if self.settings.is_plain:
            return Start()
        if self.cached and (recorded := run_folder.recorded_start(self.settings.run_folder)):
            return Start(**recorded)  # a run that continues from a cache may have no teacher any more
        model, is_whole = self.backbone.model, self.backbone.is_whole
        own = [
            name for name in self.settings.distilled if model and self.teachers[name].fingerprint == model.fingerprint
        ]
        return Start(model is not None, is_whole, own if is_whole else [])

    @cached_property
    def method(self) -> Method:
        rows = {language: len(corpus) for language, corpus in self.corpora.items()}
        return choose_method(self.settings, rows, self.sampler.shares, self.start, self.pairs.rows if self.pairs else 0)

    @property
    def training_config(self) -> PreTrainedConfig:
        """The exported config keeps its dropout, for fine-tuning, also where this run needs none."""
        return self.student if self.method.has_dropout else configs.with_dropout(self.student, 0.0)

    @property
    def dropout(self) -> float:
        return max(configs.dropout_rates(self.training_config).values(), default=0.0)

    @cached_property
    def max_length(self) -> int:
        """The longest row that the student reads."""
        return max_length(configs.empty_model(self.student)) or self.settings.seq_len

    @property
    def checkpoint_bytes(self) -> int:
        return checkpoints.size(self.student_parameters, with_initial_weights=self.method.init_decay > 0)

    @cached_property
    def embedding_sources(self) -> dict[str, TeacherInfo]:
        """The teachers whose embeddings the initial weights need. Only a new run asks for a cached one's."""
        teachers = {language: teacher for language, teacher in self.teachers.items() if teacher.exists}
        if self.settings.init == "random" or (self.init_checkpoint and self.union.is_kept):
            return {}
        if self.init_checkpoint:
            known = token_ids(self.init_checkpoint.model.vocabulary).keys()
            teachers = {name: own for name, own in teachers.items() if self._brings_tokens(own, known)}
        return _with_weights(teachers, self.cached, self.settings)

    @cached_property
    def backbone(self) -> Backbone:
        backbone = choose_backbone(self.settings, self.init_checkpoint, self.embedding_sources)
        if self.init_checkpoint is None:
            return backbone
        source = self.init_checkpoint.model.vocabulary
        inherited = int((self.union.origins(source) >= 0).sum())
        changes = (
            f"{len(self.union) - inherited:,} tokens are new, and {source.size - inherited:,} of its own are dropped"
        )
        return replace(backbone, description=f"{backbone.description}; {changes}")

    def new_tokens(self) -> list[int]:
        """Return the student's ids of the tokens that the backbone does not have."""
        if (model := self.backbone.model) is None:
            return [*range(len(self.union))]
        return np.flatnonzero(self.union.origins(model.vocabulary) < 0).tolist()

    def _brings_tokens(self, teacher: TeacherInfo, known: Set[str]) -> bool:
        return any(token in self.union.student_ids for token in token_ids(teacher.vocabulary).keys() - known)

    def load_teachers(self, device: torch.device, only: Container[str] | None = None) -> dict[str, LiveTeacher]:
        sources = {name: teacher.source for name, teacher in self.live.items() if only is None or name in only}
        return load_teachers(sources, hardware.DTYPES[self.parallel.precision], device)


def plan_spec(settings: Settings, world_size: int, progress: Progress) -> RunSpec:
    """Prepare the inputs, and return the spec for so many ranks on this machine, none of which has been started."""
    settings, file = resolve_settings(settings, world_size)
    device = hardware.local_device()
    memory = hardware.memory_per_rank(device, world_size)
    return _check_sides(build_spec(settings, file, prepare(settings, progress), world_size, device, memory), progress)


def rank_spec(settings: Settings, ranks: Ranks, progress: Progress) -> RunSpec:
    """Prepare the inputs once on each machine, and return the spec that all the running ranks share."""
    settings, file = resolve_settings(settings, ranks.world_size)
    prepared = prepared_once(ranks, lambda: prepare(settings, progress))
    memory = min(ranks.gather(hardware.memory_per_rank(ranks.device, ranks.local_world_size)))  # devices may differ
    return _check_sides(build_spec(settings, file, prepared, ranks.world_size, ranks.device, memory), progress)


def _check_sides(spec: RunSpec, progress: Progress) -> RunSpec:
    if spec.pairs:
        check_sides(spec.pairs, spec.corpora, spec.settings, len(spec.union), progress)
    return spec


def resolve_settings(settings: Settings, world_size: int) -> tuple[Settings, DeepSpeedFile]:
    """Fill in what the user left open from the cache, the DeepSpeed file and the run that is being continued."""
    settings, file = read_deepspeed_file(adopt_cache_settings(settings), world_size)
    fixed_micro_batch_size(settings, file, world_size)  # a mistake in it is refused before any long work
    earlier = run_folder.settings_to_keep(settings.run_folder)
    if settings.time_limit and not earlier.get("save_every"):
        earlier.pop("save_every", None)  # a time limit needs checkpoints
    return Settings(**earlier | settings.given()), file


def build_spec(
    settings: Settings,
    file: DeepSpeedFile,
    prepared: Prepared,
    world_size: int,
    device: torch.device,
    memory_per_rank: int,
) -> RunSpec:
    languages, pair_inputs = prepared
    teachers = {name: language.teacher for name, language in languages.items()}
    learned = {name: language.learned for name, language in languages.items()}
    cached = {name: language.manifest for name, language in languages.items() if language.manifest}
    stores = {name: TokenStore.open(language.folder) for name, language in languages.items() if name not in cached}
    validation = {name: TokenStore.open(spec.validation) for name, spec in languages.items() if spec.validation}
    all_stores: list[TokenStore | PairStore] = [*stores.values(), *validation.values()]
    all_stores += [source.store for source in pair_inputs.sources]

    init_checkpoint = architecture = find_init_checkpoint(settings)
    tokenizer = choose_tokenizer(settings, init_checkpoint, teachers)
    union = unite_languages(languages, settings, tokenizer.kept, pair_inputs.characters)
    if settings.vocabulary == "used":
        union = union.pruned(np.any([store.student_counts for store in all_stores], axis=0))
    if may_give_architecture(settings, teachers.values()):
        existing = {name: teacher for name, teacher in teachers.items() if teacher.exists}
        architecture = choose_backbone(settings, None, _with_weights(existing, cached, settings)).architecture
    student = student_config(settings, len(union), architecture, config_fields(tokenizer, union, architecture))

    holdout_seq_len = getattr(student, "holdout_seq_len", None)
    corpora: dict[str, RowSource] = {
        name: CachedCorpus(language.folder, cached[name], union.lookups[name], settings.mask_passes)
        if name in cached
        else Corpus(
            name, stores[name], union, settings, holdout_seq_len, language.teacher.max_length, validation.get(name)
        )
        for name, language in languages.items()
    }
    if settings.keep_best and not corpora[settings.keep_best].facts.frequency_scores:
        raise UserError(
            f"--keep-best {settings.keep_best}: that corpus has too little text to hold any out, repeats aside"
        )

    pairs = build_pair_spec(settings, pair_inputs, union, shares_rows=family_of(student) is not None)
    live = {name: teachers[name] for name in stores if teachers[name].exists}
    on_device = {teacher.source: teacher.parameters for name, teacher in live.items() if name in settings.distilled}
    if pairs and pairs.teacher:
        on_device[pairs.teacher.model.source] = pairs.teacher.model.parameters
    teacher_vocab_size = max((teacher.vocabulary.size for teacher in live.values()), default=0)
    sizes = ModelSizes(student, parameter_count(student), sum(on_device.values()), teacher_vocab_size)
    return RunSpec(
        settings=settings,
        deepspeed=file,
        parallel=choose_parallel(settings, file, sizes, world_size, device, memory_per_rank),
        teachers=teachers,
        corpora=corpora,
        cached=cached,
        sampler=Sampler(corpora, settings, pairs.rows if pairs else 0),
        union=union,
        tokenizer=tokenizer,
        student=student,
        student_parameters=sizes.student_parameters,
        init_checkpoint=init_checkpoint,
        stores={store.folder for store in all_stores},
        validation={name: store.fingerprint for name, store in validation.items()},
        learned=learned,
        pairs=pairs,
        prepared=prepared,
    )


def _with_weights(
    teachers: Mapping[str, TeacherInfo], cached: Container[str], settings: Settings
) -> dict[str, TeacherInfo]:
    return {
        language: teacher_with_weights(language, teacher, settings) if language in cached else teacher
        for language, teacher in teachers.items()
    }
