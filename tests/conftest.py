import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public models and images, which a plain clone does not have."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SPARRING_TEST_DATA", default))
    if not folder.is_dir():
        reason = f"no public test data at {folder}; set SPARRING_TEST_DATA"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
