"""The student's initial weights."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from streamdistill.data.batch import Rows
from streamdistill.models import configs
from streamdistill.models.families import parts_of
from streamdistill.models.load import TeacherInfo, load_model
from streamdistill.models.parts import Parts, first_position
from streamdistill.models.weights import Weights, named_tensors, position_table, token_axes, unfilled_model, weights_of
from streamdistill.student.init.anchoring import Anchors, anchor
from streamdistill.student.init.embeddings import EmbeddingTable, kept_embeddings, merge_embeddings
from streamdistill.student.init.narrowing import narrowed
from streamdistill.vocabulary.kept import KeptVocabulary
from streamdistill.vocabulary.union import UnionVocabulary

_MEASURED_TOKENS = 3072  # over all languages, for the activations that narrowing goes by
_UNSEEN = 0.2  # the count of a token that the sample lacks


def random_weights(config: PreTrainedConfig) -> Weights:
    return weights_of(configs.new_model(config))


@torch.no_grad()
def inherited_weights(
    backbone: TeacherInfo,
    embedding_sources: Iterable[TeacherInfo],
    config: PreTrainedConfig,
    union: UnionVocabulary,
    samples: Mapping[str, Rows],
    shares: Mapping[str, float],
    anchors: Anchors | None = None,
) -> Weights:
    """Take the backbone's first layers, and map the other teachers' embeddings into its space.

    With `anchors`, those of a new language then move to their translations.
    """
    model, sizes = load_model(backbone.source, torch.float32), configs.sizes_of(config)
    wide_sizes = configs.sizes_of(model.config)._replace(num_hidden_layers=sizes.num_hidden_layers)
    wide = unfilled_model(config if sizes == wide_sizes else configs.changed(config, **wide_sizes._asdict()))
    axes = token_axes(wide.config)
    _copy_layers(model, wide, axes)
    _copy_positions(model, wide)
    _copy_tokens(model, wide, axes, backbone, embedding_sources, union)
    if anchors:
        anchor(wide.get_input_embeddings().weight, union.origins(backbone.vocabulary) < 0, anchors, samples)
    if sizes == wide_sizes:
        return weights_of(wide)

    measured, frequencies = [], torch.zeros(len(union))
    for language, rows in samples.items():
        ids = torch.from_numpy(rows.input_ids)
        count = min(max(_MEASURED_TOKENS // len(samples) // rows.length, 1), len(ids))
        measured.append(ids[torch.arange(count) * len(ids) // count])
        true_ids = torch.from_numpy(rows.true_ids()).flatten()
        counts = true_ids.bincount(minlength=len(union)).index_fill(0, torch.tensor(union.special), 0)
        frequencies += shares[language] * (counts + _UNSEEN) / (counts + _UNSEEN).sum()
    return weights_of(narrowed(wide, config, torch.cat(measured), frequencies))


def _copy_layers(source: PreTrainedModel, target: PreTrainedModel, axes: Mapping[str, int]) -> None:
    """Copy all that depends neither on the vocabulary nor on the length."""
    if type(source) is type(target):
        state, positions = source.state_dict(), getattr(position_table(target), "weight", None)
        for name, tensor in named_tensors(target).items():
            if name not in axes and tensor is not positions:
                tensor.copy_(state[name])
        return
    old, new = parts_of(source), parts_of(target)
    assert old and new and new.token_types
    for old_module, new_module in zip(_modules(old, len(new.layers)), _modules(new, len(new.layers)), strict=True):
        new_module.load_state_dict(old_module.state_dict())
    types = torch.zeros(1, 1) if old.token_types is None else old.token_types.weight
    new.token_types.weight.copy_(_repeated(types, new.token_types.num_embeddings))


def _modules(parts: Parts, layers: int) -> list[torch.nn.Module]:
    of_layers = (module for layer in parts.layers[:layers] for module in layer.modules())
    return [parts.embedding_norm, *of_layers, *parts.head.modules()]


def _copy_positions(source: PreTrainedModel, target: PreTrainedModel) -> None:
    """Take the source's first positions, and repeat them if they are too few."""
    if (old := position_table(source)) is not None and (new := position_table(target)) is not None:
        old_first, new_first = first_position(old), first_position(new)
        new.weight[:new_first] = _repeated(old.weight, new_first)
        new.weight[new_first:] = _repeated(old.weight[old_first:], len(new.weight) - new_first)


def _repeated(rows: Tensor, count: int) -> Tensor:
    return rows[torch.arange(count) % len(rows)]


def _copy_tokens(
    source: PreTrainedModel,
    target: PreTrainedModel,
    axes: Mapping[str, int],
    backbone: TeacherInfo,
    embedding_sources: Iterable[TeacherInfo],
    union: UnionVocabulary,
) -> None:
    """Fill in the weights that have a row for each token. A decoder that is not tied goes along with the embeddings."""
    tensors, table = named_tensors(target), EmbeddingTable.of(source, backbone.vocabulary)
    matrices = {name: tensors[name].movedim(axis, 0) for name, axis in axes.items() if tensors[name].ndim > 1}
    if len(matrices) > 1:
        state = source.state_dict()
        table = replace(table, vectors=torch.cat([state[name].movedim(axes[name], 0) for name in matrices], dim=1))

    if isinstance(union, KeptVocabulary):
        vectors, biases = kept_embeddings(union, table)
    else:
        others = {model.fingerprint: model for model in embedding_sources if model.fingerprint != backbone.fingerprint}
        tables = (EmbeddingTable.of(load_model(it.source, torch.float32), it.vocabulary) for it in others.values())
        vectors, biases = merge_embeddings(union, table, tables)

    widths = [matrix.shape[1] for matrix in matrices.values()]
    for matrix, rows in zip(matrices.values(), vectors.split(widths, dim=1), strict=True):
        matrix.copy_(rows)
    for name in axes.keys() - matrices.keys():
        tensors[name].copy_(biases)
