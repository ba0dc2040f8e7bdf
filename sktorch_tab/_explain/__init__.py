"""Why a model made each prediction."""
