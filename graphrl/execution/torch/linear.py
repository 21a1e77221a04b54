"""Dense layers in PyTorch, with the quicker kernel for each size."""

from typing import Any

import torch

from graphrl.tensor import Native

# The kernel that torch.compile uses for dense layers. On AMD processors it is over twice as fast as
# addmm's, but it has more overhead, and not every build has it.
_onednn_linear: Any = getattr(getattr(torch.ops.mkldnn, "_linear_pointwise", None), "default", None)
_MIN_ONEDNN_PRODUCTS = 2**24


def _onednn_product(x: Native, y: Native, bias: Native | None = None) -> Native:
    return _onednn_linear(x, y.T, bias, "none", [], "")


def _by_inputs(slope: Native, kernel: Native) -> Native:
    # oneDNN copies its second factor into another layout, so that should be the smaller one.
    if 8 * len(slope) < len(kernel):
        return _onednn_product(kernel, slope.T).T.contiguous()
    return _onednn_product(slope, kernel.T)


class _OneDnnLinear(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(saved: Any, x: Native, kernel: Native, bias: Native) -> Native:
        saved.save_for_backward(x, kernel)
        return _onednn_product(x, kernel, bias)

    @staticmethod
    def backward(saved: Any, slope: Native) -> tuple[Native, ...]:
        x, kernel = saved.saved_tensors
        slope = slope.contiguous()
        needs_x, needs_kernel, needs_bias = saved.needs_input_grad
        return (
            _by_inputs(slope, kernel) if needs_x else None,
            _onednn_product(x.T, slope) if needs_kernel else None,
            slope.sum(0) if needs_bias else None,
        )


def _suits_onednn(kernel: Native, rows: int) -> bool:
    """Whether to call oneDNN for each layer's product. In bfloat16, PyTorch does so by itself."""
    products = rows * kernel.shape[-2] * kernel.shape[-1]
    return (
        products >= _MIN_ONEDNN_PRODUCTS
        and kernel.dtype == torch.float32
        and _onednn_linear is not None
    )


def linear(x: Native, kernel: Native, bias: Native) -> Native:
    """`ops.linear` on a CPU."""
    if x.ndim != 2:
        return x @ kernel + bias
    if not _suits_onednn(kernel, x.shape[0]):
        return torch.addmm(bias, x, kernel)
    if x.requires_grad or kernel.requires_grad:
        return _OneDnnLinear.apply(x.contiguous(), kernel, bias)
    return _onednn_product(x, kernel, bias)


def stacked_linear(x: Native, kernel: Native, bias: Native) -> Native:
    """`ops.stacked_linear` on a CPU."""
    if not _suits_onednn(kernel, x.shape[1]):
        return torch.baddbmm(bias, x, kernel)
    return torch.stack(list(map(linear, x.unbind(), kernel.unbind(), bias.squeeze(1).unbind())))
