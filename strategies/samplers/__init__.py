"""Potential + structures -> new structures."""
