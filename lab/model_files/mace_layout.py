"""Where each of mace-torch's weights lives in our MACE.

Import and export both follow this table.
"""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from models.mace.network import Mace


class Link(NamedTuple):
    """theirs = factor * ours.flatten()[places]."""

    theirs: str
    ours: Tensor
    places: Tensor
    factor: Tensor | float = 1.0

    def export(self) -> Tensor:
        return self.factor * self.ours.flatten()[self.places]

    def fill(self, theirs: Tensor) -> None:
        self.ours.data.view(-1)[self.places] = (
            theirs.reshape(self.places.shape).to(self.ours) / self.factor
        )


def _grid(tensor: Tensor) -> Tensor:
    return torch.arange(tensor.numel()).view(tensor.shape)


def contraction_name(layer: int, degree: int, order: int, correlation: int) -> str:
    weights = "weights_max" if order == correlation else f"weights.{correlation - 1 - order}"
    return f"products.{layer}.symmetric_contractions.contractions.{degree}.{weights}"


def links(network: Mace, species: list[int], head: int) -> Iterator[Link]:
    """For a mace-torch model with one head, and the given rows of our element table."""
    per_element = sqrt(len(species))

    def flat(name: str, ours: Tensor, factor: float = 1.0) -> Link:
        return Link(name, ours, _grid(ours).flatten(), factor)

    embedding = network.embedding
    yield Link(
        "node_embedding.linear.weight", embedding, _grid(embedding)[species].flatten(), per_element
    )
    yield flat("radial_embedding.bessel_fn.bessel_weights", network.edges.frequencies)
    for i, layer in enumerate(network.each_layer()):
        interaction, radial = f"interactions.{i}", layer.convolution.radial
        yield flat(f"{interaction}.linear_up.weight", layer.up.weight)
        for depth, weight in enumerate(radial.hidden):
            name = f"{interaction}.conv_tp_weights.layer{depth}.weight"
            yield Link(name, weight, _grid(weight), 1.0 if depth else radial.emphasis)
        last = f"{interaction}.conv_tp_weights.layer{len(radial.hidden)}.weight"
        yield Link(last, radial.output, _grid(radial.output).transpose(0, 1).flatten(1))
        # mace-torch's density layers have no divisor of their own.
        folded = 1.0 if layer.density is None else 1 / float(layer.divisor)
        yield flat(f"{interaction}.linear.weight", layer.convolution.mix, folded)
        if layer.density is not None:
            yield Link(
                f"{interaction}.density_fn.layer0.weight", layer.density, _grid(layer.density)
            )
        skip = _grid(layer.skip.weight)[species].permute(1, 2, 0, 3).flatten()
        yield Link(f"{interaction}.skip_tp.weight", layer.skip.weight, skip, per_element)

        weight, counts = layer.contraction.weight, layer.contraction.path_counts
        blocks = iter(_grid(weight)[species].split([n for degree in counts for n in degree], dim=1))
        for degree, orders in enumerate(counts):
            for order in range(1, len(orders) + 1):
                yield Link(contraction_name(i, degree, order, len(orders)), weight, next(blocks))
        yield flat(f"products.{i}.linear.weight", layer.down.weight)

        hidden, output = layer.readout.hidden, layer.readout.output
        if hidden is not None:
            yield Link(f"readouts.{i}.linear_1.weight", hidden, _grid(hidden)[head].flatten())
        name = "linear" if hidden is None else "linear_2"
        yield Link(f"readouts.{i}.{name}.weight", output, _grid(output)[head].flatten())
