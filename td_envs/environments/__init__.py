"""Chains as Gymnasium environments."""
