"""Sparse multilinear products: fused loops on the CPU, plain torch on other devices."""
