"""Torch modules that hold many models on a leading member axis."""
