"""Models on disk: our own format, and mace-torch's."""
