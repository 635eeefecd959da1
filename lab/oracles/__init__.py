"""Labellers, and what their labels cost."""
