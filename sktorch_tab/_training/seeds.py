"""Keys that follow the seed in `default_rng([seed, key, ...])`, so that each use draws apart.

Changing one changes every seeded fit.
"""

EPOCH_ORDER_KEY = 0
STEP_KEY = 1  # a step's dropout mask, or its seed for a user's module
HOLDOUT_KEY = 2
DROPOUT_TABLE_KEY = 3
PERMUTATION_KEY = 4
