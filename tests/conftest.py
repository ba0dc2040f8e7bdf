import os
from pathlib import Path

import numpy as np
import pytest
import torch

os.environ["MPLBACKEND"] = "agg"
# Test workers run side by side, one to a core.
if "PYTEST_XDIST_WORKER" in os.environ:
    from threadpoolctl import threadpool_limits

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for SciPy's copy, which loads later
    torch.set_num_threads(1)
    threadpool_limits(1)


@pytest.fixture(scope="session")
def data_folder():
    if "SKTORCH_TAB_DATA" not in os.environ:
        pytest.skip("SKTORCH_TAB_DATA is not set")
    return Path(os.environ["SKTORCH_TAB_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)
