"""mace-torch as its users run it."""

import numpy as np
import torch
from mace import data, tools
from mace.calculators import MACECalculator


def mace_input(structures, module):
    table = tools.AtomicNumberTable(module.atomic_numbers.tolist())
    graphs = [
        data.AtomicData.from_config(data.config_from_atoms(atoms), table, float(module.r_max))
        for atoms in structures
    ]
    return tools.torch_geometric.Batch.from_data_list(graphs).to_dict()


def mace_predictions(path, structures, **options):
    """(energies, forces) from mace-torch's calculator, which changes torch's default dtype."""
    try:
        calculator = MACECalculator(model_paths=str(path), default_dtype="float64", **options)
        results = [
            (calculator.get_potential_energy(a), calculator.get_forces(a).copy())
            for a in structures
        ]
    finally:
        torch.set_default_dtype(torch.float32)
    return np.array([energy for energy, _ in results]), [forces for _, forces in results]
