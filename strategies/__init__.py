"""Decisions, as functions of their arguments and a seed."""
