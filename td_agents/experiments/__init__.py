"""Experiments that score agents against exact values."""
