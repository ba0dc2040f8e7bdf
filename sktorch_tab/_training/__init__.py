"""Gradient training through skorch."""
