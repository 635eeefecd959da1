"""Derivatives of any order from one kernel.

A product that is linear in each input is the partial derivative of a scalar form S(g, x1, x2, ...)
by the output's cotangent g. The derivatives of those partials are again partials of S, with one
operand exchanged. So a kernel that computes any subset of them serves forces and training alike.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

# Adds the partial by each numbered operand to the tensor under that number.
Kernel = Callable[[Sequence[Tensor], Mapping[int, Tensor]], None]


def _zeros(operands: Sequence[Tensor], indices: Sequence[int]) -> dict[int, Tensor]:
    return {index: operands[index].new_zeros(operands[index].shape) for index in indices}


def _is_needed(node: Any) -> bool:
    """Unlike `needs_input_grad`, this knows that a pass for the weights skips the geometry."""
    if node is None:
        return False
    return hasattr(node, "variable") or torch._C._will_engine_execute_node(node)


class _Partials(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, wanted: list[int], *operands: Tensor) -> Any:
        ctx.kernel, ctx.wanted = kernel, wanted
        ctx.save_for_backward(*operands)
        ctx.set_materialize_grads(False)
        partials = _zeros(operands, wanted)
        kernel([operand.contiguous() for operand in operands], partials)
        return tuple(partials.values())

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        operands = ctx.saved_tensors
        needed = [index for index, (node, _) in enumerate(ctx.next_functions) if _is_needed(node)]
        totals = {} if torch.is_grad_enabled() else _zeros(operands, needed)
        for replaced, cotangent in zip(ctx.wanted, cotangents, strict=True):
            others = [index for index in needed if index != replaced]
            if cotangent is None or not others:
                continue
            exchanged = (*operands[:replaced], cotangent, *operands[replaced + 1 :])
            if torch.is_grad_enabled():
                partials = _Partials.apply(ctx.kernel, others, *exchanged)
                for index, partial in zip(others, partials, strict=True):
                    totals[index] = totals[index] + partial if index in totals else partial
            else:
                ctx.kernel([x.contiguous() for x in exchanged], {i: totals[i] for i in others})
        return None, None, *(totals.get(index) for index in range(len(operands)))


def multilinear_product(kernel: Kernel, size: Sequence[int], *inputs: Tensor) -> Tensor:
    """The kernel's partial by operand 0, whose size is given and whose values are never read."""
    return _Partials.apply(kernel, [0], inputs[0].new_empty(size), *inputs)[0]
