"""Run one benchmark, on its own data sets or on those named."""

import argparse
from importlib import import_module

BENCHMARKS = {
    "logistic": [
        "unseen", "l2", "l2_float32", "small", "l1", "sparse", "sparse_l1", "wide_l1",
        "multiclass", "embeddings", "bounds", "cv", "cv_l1", "trained",
    ],
    "campaign": ["proofs"],
    "raw_frames": ["unseen", "accuracy", "small", "large", "prediction"],
    "mlp": ["tiny", "training", "importances"],
    "module": ["fits", "grids"],
    "explain": ["contributions", "tables"],
    "search": ["grids", "path"],
    "scale": ["growth", "memory", "memmap", "cluster"],
    "calls": ["predict", "others", "startup"],
    "summary": ["table", "chart"],
    "gpu": ["everything", "exact", "from_numpy", "training", "default_mlp", "grids", "threshold"],
}  # fmt: skip

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "name", choices=[f"{m}.{f}" for m, names in BENCHMARKS.items() for f in names]
    )
    parser.add_argument(
        "data",
        nargs="*",
        help="data sets; '1000x24' or '5000x50x10' is synthetic",
    )
    arguments = parser.parse_args()
    module, function = arguments.name.split(".")
    benchmark = getattr(import_module(f"benchmarks.{module}"), function)
    benchmark(*[arguments.data] if arguments.data else [])
