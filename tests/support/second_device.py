"""A stand-in for a GPU's memory: tensors compute on the CPU, but follow CUDA's rules about which may meet."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SECOND = torch.device("cpu", 1)
aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


def is_there(tensor):
    return getattr(tensor.untyped_storage(), "second", False)


def _place(values, there):
    for tensor in _tensors(values):
        tensor.untyped_storage().second = there
    return values


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class _Moves(TorchFunctionMode):
    def __init__(self, rules):
        super().__init__()
        self._rules = rules

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function == torch.Tensor.device.__get__ and is_there(args[0]):
            return SECOND
        if function in (torch.Tensor.numpy, torch.Tensor.__array__):
            assert not is_there(args[0]), "a GPU tensor has no NumPy view"
        target = kwargs.get("device")
        if function is torch.Tensor.cpu:
            target = "cpu"
        elif function is torch.Tensor.to and args[1:] and isinstance(args[1], torch.Tensor):
            target = SECOND if is_there(args[1]) else "cpu"
        elif function is torch.Tensor.to and args[1:] and isinstance(args[1], str | torch.device):
            target = args[1]
        # What an operation makes for its own use lies beside its inputs.
        self._rules.making_there = target is None and any(map(is_there, _tensors((args, kwargs))))
        result = function(*args, **kwargs)
        self._rules.making_there = False
        if target is None or not isinstance(result, torch.Tensor) or is_there(result) == (target == SECOND):
            return result
        return _Move.apply(result, target == SECOND)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, there):
        context.there = there
        return _place(tensor.clone(), there)

    @staticmethod
    def backward(context, gradient):
        return _place(gradient.clone(), not context.there), None


class _Rules(TorchDispatchMode):
    waits, making_there = 0, False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        inputs, kind = _tensors((args, kwargs)), function.overloadpacket
        there = any(map(is_there, inputs)) if inputs else self.making_there
        if kind in INDEXING and is_there(args[0]):  # indices may stay behind
            inputs = _tensors((args[0], args[2:]))
        if there and kind is not aten.copy_ and torch._C._current_autograd_node() is None:
            behind = [tuple(tensor.shape) for tensor in inputs if tensor.dim() and not is_there(tensor)]
            assert not behind, f"{function} got tensors of shapes {behind} from the CPU"
        self.waits += there and kind in (aten._local_scalar_dense, aten.nonzero)
        result = function(*args, **(kwargs or {}))
        old = {id(tensor.untyped_storage()) for tensor in _tensors((args, kwargs))}
        _place([tensor for tensor in _tensors(result) if id(tensor.untyped_storage()) not in old], there)
        return result


@contextmanager
def second_device():
    """Within it, `SECOND` is a device. What it yields counts in `waits` how often the host waited for a value."""
    with _Rules() as rules, _Moves(rules):
        yield rules
