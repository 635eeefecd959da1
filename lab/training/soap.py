"""Adam's direction for a stack of matrices, optionally in the eigenbases of their gradients.

That is SOAP ("SOAP: Improving and Stabilizing Shampoo using Adam"). A MACE is dozens of small
matrices, which the published implementations visit one by one; here those of one shape go together.
"""

from math import sqrt

import torch
from torch import Tensor, nn

BETAS = 0.9, 0.95
EPSILON = 1e-8
REFRESH = 10  # steps between updates of the bases
LARGEST_BASIS = 512


class Moments(nn.Module):
    """A module only so that its state can be saved and moved."""

    def __init__(self, like: Tensor, rotate: bool) -> None:
        """`like` is [matrices, rows, columns]."""
        super().__init__()
        self.mean = nn.Buffer(torch.zeros_like(like))
        self.square = nn.Buffer(torch.zeros_like(like))  # in the bases
        self.rotate = rotate and max(like.shape[1:]) <= LARGEST_BASIS
        if self.rotate:
            left, right = (torch.eye(n).to(like).repeat(len(like), 1, 1) for n in like.shape[1:])
            self.left, self.left_covariance = nn.Buffer(left), nn.Buffer(torch.zeros_like(left))
            self.right, self.right_covariance = nn.Buffer(right), nn.Buffer(torch.zeros_like(right))

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        """`step` counts from 1."""
        mean, projected = self.mean.lerp_(gradient, 1 - BETAS[0]), gradient
        if self.rotate:
            mean, projected = (self.left.mT.bmm(x).bmm(self.right) for x in (mean, gradient))
        self.square.mul_(BETAS[1]).addcmul_(projected, projected, value=1 - BETAS[1])
        spread = self.square.sqrt().div_(sqrt(1 - BETAS[1] ** step)).add_(EPSILON)
        direction = mean.div(spread).div_(1 - BETAS[0] ** step)
        if not self.rotate:
            return direction
        direction = self.left.bmm(direction.clamp_(-3, 3)).bmm(self.right.mT)
        self.left_covariance.baddbmm_(gradient, gradient.mT, beta=BETAS[1], alpha=1 - BETAS[1])
        self.right_covariance.baddbmm_(gradient.mT, gradient, beta=BETAS[1], alpha=1 - BETAS[1])
        if step % REFRESH == 0 or step < 5:
            from_left = _refresh(self.left, self.left_covariance)
            from_right = _refresh(self.right, self.right_covariance)
            self.square.copy_(from_left.bmm(self.square).bmm(from_right.mT))
        return direction


def _refresh(basis: Tensor, covariance: Tensor) -> Tensor:
    """One power iteration, in place. Returns how variances carry over to the new basis."""
    image = covariance.bmm(basis)
    # Directions without gradient keep their place, where QR would return noise.
    image += basis * (1e-6 * image.abs().amax((1, 2), keepdim=True) + 1e-20)
    order = (basis * image).sum(1, keepdim=True).argsort(descending=True, stable=True)
    renewed = torch.linalg.qr(image.take_along_dim(order, dim=2)).Q
    overlap = renewed.mT.bmm(basis).square()
    basis.copy_(renewed)
    return overlap
