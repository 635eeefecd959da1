"""MACE, with mace-torch's parameters and faster algebra."""
