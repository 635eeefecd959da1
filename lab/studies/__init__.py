"""Drivers: one recipe, or a sweep of them."""
