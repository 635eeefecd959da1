"""Predictions and their errors."""
