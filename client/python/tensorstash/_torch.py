"""Torch tensors, for the extension. Torch is imported only to read data that was written as tensors."""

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
    if dtype is None:
        return tensor
    if not hasattr(torch, dtype):
        raise Unimplemented(f"torch {torch.__version__} has no dtype {dtype}, which this tensor was stored as")
    return tensor.view(getattr(torch, dtype))
