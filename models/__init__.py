"""Interatomic potentials: tensors in, tensors out."""
