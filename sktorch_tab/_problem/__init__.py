"""The function to minimise: the loss and the penalty, and their derivatives on rows of data."""
