"""Validation, frame encoding, row blocks and the choice of device."""
