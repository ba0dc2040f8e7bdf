"""Exact logistic regression."""
