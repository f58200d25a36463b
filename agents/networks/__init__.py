"""Torch modules of policies and critics."""
