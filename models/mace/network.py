"""MACE: an embedding, then layers of convolution, contraction and readout.

The weights are mace-torch's, reshaped. Those that depend on the element leave out its factor of
1 / sqrt(elements), so that adding an element changes no other.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from models.batch import Batch
from models.mace.contraction import SymmetricContraction
from models.mace.convolution import Convolution
from models.mace.edges import EdgeEmbedding, Edges
from models.mace.linear import ElementLinear, Linear, Species
from models.mace.readout import Readout
from models.mace.shape import MaceShape
from models.network import AtomInputs, Network, ParameterRole

# Chosen on validation errors of molecules, crystals and slabs.
MESSAGE_RMS = 0.3  # at the start. Far smaller, as in mace-torch, leaves the products asleep
READOUT_RMS = 0.3
RADIAL_RMS = 3.0  # of the first radial layer, whose inputs are small
CONTRACTION_RATE = 0.4


class Layer(nn.Module):
    def __init__(
        self, shape: MaceShape, index: int, n_elements: int, n_heads: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        last, channels = index == shape.layers - 1, shape.channels
        max_in, max_out = shape.max_l if index else 0, 0 if last else shape.max_l
        self.residual = index > 0 or shape.residual_first
        self.up = Linear(max_in, channels, dtype)
        self.convolution = Convolution(shape, max_in, dtype)
        self.divisor = nn.Buffer(torch.ones((), dtype=dtype))  # mace-torch's avg_num_neighbors
        self.density = (
            nn.Parameter(torch.zeros(shape.n_bessel, 1, dtype=dtype)) if shape.density else None
        )
        max_skip = min(max_in, max_out) if self.residual else shape.max_ell
        self.skip = ElementLinear(max_skip, channels, n_elements, dtype)
        self.contraction = SymmetricContraction(shape, max_out, n_elements, dtype)
        self.down = Linear(max_out, channels, dtype)
        self.readout = Readout(
            channels, shape.readout_width if last and index else None, n_heads, dtype
        )

    def messages(self, features: Tensor, species: Species, edges: Edges) -> Tensor:
        """[(max_in + 1)^2, atoms, channels] -> [(max_ell + 1)^2, atoms, channels]."""
        divisor: Tensor = self.divisor
        if self.density is not None:
            per_pair = torch.tanh((edges.radial @ self.density).square() / len(self.density))
            divisor = divisor * (1 + edges.to_atoms(per_pair.squeeze(1)))[:, None]
        messages = self.convolution(self.up(features), edges) / divisor
        return messages if self.residual else self.skip(messages, species)

    def update(self, features: Tensor, messages: Tensor, species: Species) -> Tensor:
        """-> [(max_out + 1)^2, atoms, channels]."""
        updated = self.down(self.contraction(messages, species.rows))
        if not self.residual:
            return updated
        skipped = self.skip(features, species)
        return updated + nn.functional.pad(skipped, (0, 0, 0, 0, 0, len(updated) - len(skipped)))


class Mace(Network):
    def __init__(
        self, shape: MaceShape, elements: Sequence[int], n_heads: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Parameter(torch.zeros(len(elements), shape.channels, dtype=dtype))
        self.edges = EdgeEmbedding(shape, dtype)
        self.layers = nn.ModuleList(
            Layer(shape, index, len(elements), n_heads, dtype) for index in range(shape.layers)
        )

    def each_layer(self) -> Iterator[Layer]:
        return (layer for layer in self.layers if isinstance(layer, Layer))

    def forward(
        self, batch: Batch, atoms: AtomInputs, calibrate: bool = False
    ) -> tuple[Tensor, Tensor]:
        edges, species = self.edges(batch), Species.of(atoms.species)
        features = self.embedding.index_select(0, atoms.species)[None]
        energies = [] if edges.repulsion is None else [edges.to_atoms(edges.repulsion / 2)]
        scalars = []
        for index, layer in enumerate(self.each_layer()):
            if atoms.shifts is not None and index < len(atoms.shifts):
                features = torch.cat([features[:1] + atoms.shifts[index], features[1:]])
            messages = layer.messages(features, species, edges)
            if calibrate and (excess := messages.square().mean().sqrt() / MESSAGE_RMS) > 0:
                layer.divisor.mul_(excess)
                messages = messages / excess
            features = layer.update(features, messages, species)
            scalars.append(features[0])
            energies.append(layer.readout(scalars[-1], atoms.head))
        return sum(energies[1:], energies[0]), torch.cat(scalars, dim=1)

    def initialise(self, generator: torch.Generator, sample: Batch, atoms: AtomInputs) -> None:
        """All elements start alike, so that they differ only where the data says so."""
        for name, parameter in self.named_parameters():
            size = parameter.shape[self.role(name).first_axis is not None :]
            parameter.copy_(torch.randn(size, generator=generator, dtype=parameter.dtype))
        for layer in self.each_layer():
            counts = [
                n for degree in layer.contraction.path_counts for n in degree for _ in range(n)
            ]
            layer.contraction.weight.div_(self.embedding.new_tensor(counts)[:, None])
            layer.convolution.radial.hidden[0].mul_(RADIAL_RMS)
            layer.readout.output.mul_(READOUT_RMS)
        self.forward(sample, atoms, calibrate=True)

    def role(self, parameter: str) -> ParameterRole:
        if parameter == "embedding":
            return ParameterRole(0, "element")
        _, index, part, *_ = parameter.split(".")
        if part == "readout":
            return ParameterRole(len(self.layers) + 1, "head")
        first_axis = "element" if part in ("skip", "contraction") else None
        return ParameterRole(
            int(index) + 1, first_axis, CONTRACTION_RATE if part == "contraction" else 1.0
        )
