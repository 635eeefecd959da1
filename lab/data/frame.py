"""One structure with its labels and metadata, and its form in a store."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import dict2constraint
from numpy.typing import NDArray

Array = NDArray[Any]
ARRAY_CODE = 1


@dataclass(slots=True)
class Frame:
    numbers: Array  # [atoms]
    positions: Array  # [atoms, 3] Å
    cell: Array  # [3, 3] Å
    pbc: Array  # [3]
    results: dict[str, Any]  # as an ASE calculator holds them; forces are raw
    info: dict[str, Any]
    arrays: dict[str, Array]  # tags and other values per atom
    constraints: list[dict[str, Any]]  # as ASE's `todict` gives them

    @classmethod
    def from_atoms(cls, atoms: Atoms) -> Self:
        results = getattr(atoms.calc, "results", {})
        return cls(
            numbers=atoms.numbers.astype(np.uint8),
            positions=atoms.positions,
            cell=atoms.cell.array,
            pbc=atoms.pbc,
            results={key: value for key, value in results.items() if value is not None},
            info=dict(atoms.info),
            arrays={k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")},
            constraints=[constraint.todict() for constraint in atoms.constraints],
        )

    def to_atoms(self) -> Atoms:
        atoms = Atoms(self.numbers, self.positions, cell=self.cell, pbc=self.pbc, info=self.info)
        for name, values in self.arrays.items():
            atoms.new_array(name, values)
        atoms.set_constraint([dict2constraint(constraint) for constraint in self.constraints])
        atoms.calc = SinglePointCalculator(atoms, **self.results)
        return atoms

    @property
    def energy(self) -> float | None:
        """The free energy where there is one: with smearing, the forces are its gradient."""
        value = self.results.get("free_energy", self.results.get("energy"))
        return None if value is None else float(value)

    @property
    def forces(self) -> Array | None:
        return self.results.get("forces")

    @property
    def pinned(self) -> Array:
        """[atoms, 3] whether each coordinate is held."""
        pinned = np.zeros((len(self.numbers), 3), dtype=bool)
        for constraint in self.constraints:
            settings = constraint["kwargs"]
            if constraint["name"] == "FixAtoms":
                pinned[settings["indices"]] = True
            elif constraint["name"] in ("FixCartesian", "FixScaled"):
                pinned[settings["a"]] |= np.array(settings["mask"], dtype=bool)
        return pinned

    @property
    def free(self) -> Array:
        """[atoms] whether each atom may move at all."""
        return np.asarray(~self.pinned.all(axis=1))

    def encode(self) -> bytes:
        return _encoder.encode([getattr(self, name) for name in self.__slots__])

    @classmethod
    def decode(cls, record: bytes) -> Self:
        return cls(*_decoder.decode(record))


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return value.todict() if hasattr(value, "todict") else str(value)
    if value.dtype == object:
        value = value.astype(str)
    parts = value.dtype.str, value.shape, value.tobytes()
    return msgspec.msgpack.Ext(ARRAY_CODE, msgspec.msgpack.encode(parts))


def _decode_numpy(code: int, data: memoryview) -> Array:
    dtype, shape, values = _array_decoder.decode(data)
    return np.frombuffer(values, dtype).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_encode_numpy)
_decoder = msgspec.msgpack.Decoder(ext_hook=_decode_numpy)
_array_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], bytearray])
