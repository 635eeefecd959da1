"""The settings of recipes and sweeps, and how they are read."""
