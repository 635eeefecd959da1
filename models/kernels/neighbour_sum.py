"""The equivariant convolution: sum over neighbours of radial weight x harmonic x feature.

The per-edge message never exists. For each neighbour, a *row* is one path's radial weight times one
component of the sender's feature. An atom sums each row times each harmonic of the path's degree
into a *moment*. Clebsch-Gordan coefficients then turn moments into outputs, per atom.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor, nn

from models.batch import Neighbours
from models.constants import constant
from models.kernels.loops import (
    Flat,
    add_product,
    add_scaled,
    compiled,
    dot,
    flat,
    set_product,
    thread_bounds,
    threaded,
)
from models.kernels.multilinear import multilinear_product
from models.spherical import coupling, degrees


class Path(NamedTuple):
    """Degrees of a sender's feature, of the harmonic, and of their product."""

    sender: int
    harmonic: int
    out: int


class Tables(NamedTuple):
    rows: Flat  # [rows, 2] path and sender's component, ordered by the path's harmonic degree
    spans: Flat  # [harmonics, 3] first row, number of rows, first moment
    terms: Flat  # [terms, 2] output and moment
    scales: Flat  # [terms]


def _tables(paths: Sequence[Path]) -> Tables:
    first_output = np.cumsum([0, *(2 * path.out + 1 for path in paths)])
    rows = sorted(
        (path.harmonic, p, m) for p, path in enumerate(paths) for m in range(2 * path.sender + 1)
    )
    spans, terms, scales, moment = [], [], [], 0
    for component, degree in enumerate(degrees(rows[-1][0])):
        members = [index for index, row in enumerate(rows) if row[0] == degree]
        spans.append((members[0], len(members), moment))
        for _, p, m in rows[members[0] : members[-1] + 1]:
            symbols = coupling(*paths[p])[m, component - degree**2] * sqrt(2 * paths[p].out + 1)
            for out in np.flatnonzero(np.abs(symbols) > 1e-10):
                terms.append((first_output[p] + out, moment))
                scales.append(symbols[out])
            moment += 1
    indices = [(p, paths[p].sender ** 2 + m) for _, p, m in rows], spans, terms
    row_table, span_table, term_table = (np.array(table, dtype=np.uint64) for table in indices)
    return Tables(row_table, span_table, term_table, np.array(scales))


@compiled
def _atoms(
    part: Any, bounds: Flat, sizes: Any, graph: Any, tables: Tables, operands: Any, partials: Any
) -> None:
    """Adds one thread's atoms to each partial that is not empty."""
    n_atoms, n_pairs, n_paths, channels = sizes
    starts, edges, senders = graph
    rows, spans, terms, scales = tables
    out_bar, harmonics, weights, features = operands
    out, harmonics_bar, weights_bar, features_bar = partials
    to_rows = len(weights_bar) + len(features_bar) > 0
    to_moments = to_rows or len(harmonics_bar) > 0
    # Threads meet at senders and at the two directions of a pair, so each has a copy of its own.
    own_features = np.uint64(part * len(features))
    second_direction = np.uint64(len(weights_bar) - len(weights))
    one, n_harmonics = out.dtype.type(1), np.uint64(len(spans))
    row = np.empty(np.uint64(len(rows)) * channels, out.dtype)
    moment = np.empty((spans[-1, 2] + spans[-1, 1]) * channels, out.dtype)
    row_bar, moment_bar = np.empty_like(row), np.empty_like(moment)

    for atom in range(bounds[part], bounds[part + 1]):
        moment[:] = 0
        if to_moments:
            moment_bar[:] = 0
            for t in range(len(terms)):
                at = (terms[t, 0] * n_atoms + atom) * channels
                add_scaled(moment_bar, terms[t, 1] * channels, scales[t], out_bar, at, channels)

        for slot in range(starts[atom], starts[atom + np.uint64(1)]):
            edge, sender = edges[slot], senders[slot]
            pair = edge if edge < n_pairs else edge - n_pairs
            own_weights = np.uint64(0) if edge < n_pairs else second_direction
            if len(out) or len(harmonics_bar):
                for r in range(np.uint64(len(rows))):
                    w = (pair * n_paths + rows[r, 0]) * channels
                    f = (rows[r, 1] * n_atoms + sender) * channels
                    set_product(row, r * channels, weights, w, features, f, channels)
            if to_rows:
                row_bar[:] = 0
            for h in range(n_harmonics):
                y = edge * n_harmonics + h
                first, n, at = (
                    spans[h, 0] * channels,
                    spans[h, 1] * channels,
                    spans[h, 2] * channels,
                )
                if len(out):
                    add_scaled(moment, at, harmonics[y], row, first, n)
                if len(harmonics_bar):
                    harmonics_bar[y] += dot(moment_bar, at, row, first, n)
                if to_rows:
                    add_scaled(row_bar, first, harmonics[y], moment_bar, at, n)
            if to_rows:
                for r in range(np.uint64(len(rows))):
                    w = (pair * n_paths + rows[r, 0]) * channels
                    f = (rows[r, 1] * n_atoms + sender) * channels
                    if len(weights_bar):
                        add_product(
                            weights_bar,
                            own_weights + w,
                            one,
                            row_bar,
                            r * channels,
                            features,
                            f,
                            channels,
                        )
                    if len(features_bar):
                        add_product(
                            features_bar,
                            own_features + f,
                            one,
                            row_bar,
                            r * channels,
                            weights,
                            w,
                            channels,
                        )

        if len(out):
            for t in range(len(terms)):
                at = (terms[t, 0] * n_atoms + atom) * channels
                add_scaled(out, at, scales[t], moment, terms[t, 1] * channels, channels)


@threaded
def _atoms_threaded(
    bounds: Flat, sizes: Any, graph: Any, tables: Tables, operands: Any, partials: Any
) -> None:
    for part in numba.prange(len(bounds) - 1):
        _atoms(np.int64(part), bounds, sizes, graph, tables, operands, partials)


class NeighbourSum(nn.Module):
    def __init__(self, paths: Sequence[Path], dtype: torch.dtype) -> None:
        super().__init__()
        tables = _tables(paths)
        self.n_out = sum(2 * path.out + 1 for path in paths)
        self.tables = tables._replace(scales=torch.tensor(tables.scales, dtype=dtype).numpy())
        couple = np.zeros((self.n_out, tables.spans[:, 1].sum()))
        couple[tuple(tables.terms.T)] = tables.scales
        self.couple = constant(couple, dtype)
        self.rows = constant(tables.rows.astype(np.int64), torch.int64)

    def forward(
        self, harmonics: Tensor, weights: Tensor, features: Tensor, neighbours: Neighbours
    ) -> Tensor:
        """[edges, m], [pairs, paths, channels], [m, atoms, channels] -> [m of each path, atoms,
        channels].
        """
        if not features.is_cpu:
            return self.portable(harmonics, weights, features, neighbours)
        kernel = partial(
            self._partials, tuple(index.numpy().view(np.uint64) for index in neighbours)
        )
        size = (self.n_out, *features.shape[1:])
        return multilinear_product(kernel, size, harmonics, weights, features)

    def portable(
        self, harmonics: Tensor, weights: Tensor, features: Tensor, neighbours: Neighbours
    ) -> Tensor:
        """Pads each atom's neighbours to one width, so that the sums are matrix products."""
        starts, edges, senders = neighbours
        slots = starts[:-1, None] + torch.arange(int(starts.diff().max()), device=starts.device)
        real = slots < starts[1:, None]
        slots = slots * real
        angular = (harmonics[edges[slots]] * real[..., None]).transpose(1, 2)
        weights, sent = (
            weights[edges[slots] % len(weights)],
            features.transpose(0, 1)[senders[slots]],
        )
        moments = []
        for degree in range(round(sqrt(harmonics.shape[1]))):
            first, n_rows, _ = self.tables.spans[degree**2].tolist()
            path, component = self.rows[first : first + n_rows].T
            rows = (weights[:, :, path] * sent[:, :, component]).flatten(2)
            summed = angular[:, degree**2 : (degree + 1) ** 2] @ rows
            moments.append(summed.view(len(slots), -1, features.shape[-1]))
        return (self.couple @ torch.cat(moments, dim=1)).transpose(0, 1).contiguous()

    def _partials(
        self, graph: Any, operands: Sequence[Tensor], partials: Mapping[int, Tensor]
    ) -> None:
        sizes = tuple(np.uint64(n) for n in (operands[0].shape[1], *operands[2].shape))
        bounds = thread_bounds(operands[0].shape[1], least=16)
        n_threads = len(bounds) - 1
        copies = {
            index: operands[index].new_zeros(count, *operands[index].shape)
            for index, count in ((2, 2), (3, n_threads))
            if n_threads > 1 and index in partials
        }
        inputs = tuple(flat(operand) for operand in operands)
        targets = {**partials, **copies}
        outputs = tuple(flat(targets[i]) if i in targets else inputs[i][:0] for i in range(4))
        if n_threads > 1:
            _atoms_threaded(bounds, sizes, graph, self.tables, inputs, outputs)
        else:
            _atoms(0, bounds, sizes, graph, self.tables, inputs, outputs)
        for index, parts in copies.items():
            for part in parts:
                partials[index].add_(part)
