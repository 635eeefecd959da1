"""Labelled frames: reading, storing, cataloguing and splitting them."""
