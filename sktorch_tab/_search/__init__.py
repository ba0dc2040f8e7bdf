"""Many candidates and folds as one job."""
