"""Torch tensors, for the extension. Torch is imported only to read data that was written as tensors."""

import warnings
from collections.abc import Callable
from typing import Any

from tensorstash._errors import Unimplemented


def inspect_tensor(tensor: Any) -> tuple[str, tuple[int, ...], int] | str:
    """A tensor's dtype, shape and address, or why it cannot be stored. The address is 0 if it needs `copy_tensor`.

    Unlike `Tensor.numpy`, this leaves the caller's tensor resizable.
    """
    if tensor.is_nested or str(tensor.layout) != "torch.strided":
        return "is a sparse or nested tensor, which cannot be stored; make it dense, or store its parts"
    if tensor.is_quantized:
        return "is a quantized tensor, whose scale would be lost; store int_repr() and its parameters"
    if tensor.is_meta:
        return "is a tensor on the meta device, which has no values"
    lies_as_stored = tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    return str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.data_ptr() if lies_as_stored else 0


def copy_tensor(tensor: Any) -> tuple[object, int, int]:
    """A contiguous copy on the CPU, with its address and its size in bytes."""
    import torch

    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return copy, copy.data_ptr(), copy.numel() * copy.element_size()


def make_tensor(array: Any, dtype: str | None = None) -> object:
    """A tensor that shares an array's memory, as `dtype` if NumPy has no such type."""
    import torch

    tensor = torch.from_numpy(array)
    return tensor if dtype is None else tensor.view(_dtype_named(dtype))


def view_bytes(whole: Any, offset: int, size: int, dtype: str, shape: list[int]) -> object:
    """Part of a tensor of bytes. It shares that tensor's storage, by which torch keeps track of asynchronous copies."""
    return whole[offset : offset + size].view(_dtype_named(dtype)).view(shape)


def _dtype_named(name: str) -> Any:
    import torch

    if not hasattr(torch, name):
        raise Unimplemented(f"torch {torch.__version__} has no dtype {name}, which this tensor was stored as")
    return getattr(torch, name)


def pinned_allocator() -> Callable[[int], object] | None:
    """What gives page-locked tensors of so many bytes. Without an accelerator, it warns as torch's DataLoader does."""
    import torch

    if not torch.cuda.is_available():
        warnings.warn("pin_memory=True does nothing, as torch has found no GPU", stacklevel=4)
        return None
    return lambda size: torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
