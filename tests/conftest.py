"""Settings and fixtures for the whole suite."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def svcca_tutorial():
    """Activations from the tutorials of github.com/google/svcca (Raghu, Morcos and others; Apache-2.0)."""
    path = Path(__file__).parents[2] / "shared" / "data" / "svcca_tutorial.npz"
    if not path.exists():
        pytest.skip("the SVCCA tutorial's activations are not here")
    with np.load(path) as archive:
        return dict(archive)
