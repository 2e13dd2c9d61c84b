import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Watcher(TorchDispatchMode):
    """Notes the shape of every result, and each operation that on a GPU would wait for the device."""

    def __init__(self):
        super().__init__()
        self.shapes, self.waits = set(), []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.shapes |= {leaf.shape for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)}
        by_mask = "index" in str(operation) and any(
            getattr(x, "dtype", None) == torch.bool for x in tree_leaves(args[1:])
        )
        if by_mask or any(name in str(operation) for name in ("_local_scalar_dense", "nonzero", "masked_select")):
            self.waits.append(operation)
        return result
