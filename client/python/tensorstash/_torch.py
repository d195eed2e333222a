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


def from_numpy_function() -> object:
    import torch

    return torch.from_numpy


def view_as(tensor: Any, dtype: str) -> Any:
    import torch

    if not hasattr(torch, dtype):
        raise Unimplemented(f"torch {torch.__version__} has no dtype {dtype}")
    return tensor.view(getattr(torch, dtype))


def view_bytes(whole: Any, offset: int, size: int, dtype: str, shape: list[int]) -> object:
    """Part of a tensor of bytes. It shares that tensor's storage, by which torch keeps track of asynchronous copies."""
    return view_as(whole[offset : offset + size], dtype).view(shape)


def pinned_allocator() -> Callable[[int], object] | None:
    """What gives page-locked tensors of so many bytes. Without an accelerator, it warns as torch's DataLoader does."""
    import torch

    if not torch.cuda.is_available():
        warnings.warn("pin_memory=True does nothing, as torch has found no GPU", stacklevel=4)
        return None
    return lambda size: torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
