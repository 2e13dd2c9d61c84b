"""`--init`: starting from an exported student."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM

from streamdistill.errors import UserError
from streamdistill.settings import Settings
from streamdistill.teachers import loading
from streamdistill.vocabulary.union import UnionVocabulary, unite

_VOCABULARY_ROWS = ("bert.embeddings.word_embeddings.weight", "cls.predictions.bias")


@dataclass(frozen=True)
class Start:
    model: loading.TeacherInfo
    config: BertConfig


def find_start(settings: Settings) -> Start | None:
    if settings.init == "random":
        return None
    folder = Path(settings.init).expanduser()
    folder = folder / "model" if (folder / "model").is_dir() else folder  # a run folder will do
    try:
        if not folder.is_dir():
            raise UserError("expected 'random', or the folder of an exported student")
        model = loading.inspect(loading.locate(str(folder)))
        if model.architecture != "bert":
            raise UserError(f"it is a {model.architecture} model, and the student is a BERT")
    except UserError as error:
        raise UserError(f"--init {settings.init}: {error}") from None
    return Start(model, BertConfig.from_pretrained(folder))


def rows_in_start(start: Start, union: UnionVocabulary) -> list[int]:
    """For each of the student's entries, its id in the model to start from. The teachers' order may have changed."""
    own = unite({"": start.model.vocabulary})
    tokens = list(own.student_ids)
    ids = {tokens[own.lookups[""][number]]: number for number in start.model.vocabulary.entries}
    if missing := [token for token in union.student_ids if token not in ids]:
        raise UserError(
            f"--init {start.model.source.name} lacks {len(missing):,} entries of these teachers' vocabularies, such as "
            f"'{missing[0]}'; give the teachers that it was trained with"
        )
    return [ids[token] for token in union.student_ids]


def starting_weights(start: Start | None, config: BertConfig, union: UnionVocabulary, seed: int) -> dict[str, Tensor]:
    if start is None:
        torch.manual_seed(seed)
        return {name: parameter.detach() for name, parameter in BertForMaskedLM(config).named_parameters()}
    weights = dict(loading.load_model(start.model.source, torch.float32).named_parameters())
    rows = torch.tensor(rows_in_start(start, union))
    return weights | {name: weights[name][rows] for name in _VOCABULARY_ROWS}
