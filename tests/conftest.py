"""Settings for every test: repeatable property tests, and no use of the user's own mir cache."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.models import USER_CACHE

pytest.register_assert_rewrite("tests.support.checks")

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
# For a long run by hand: pytest --hypothesis-profile=thorough
settings.register_profile(
    "thorough", settings.get_profile("repeatable"), derandomize=False, max_examples=2000
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def _isolated_cache(tmp_path_factory):
    """Compiled models go to an empty folder; downloads stay where they are, to be fetched only once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(USER_CACHE / "huggingface")))
        patch.setenv("PIP_CACHE_DIR", os.environ.get("PIP_CACHE_DIR", str(USER_CACHE / "pip")))
        patch.setenv(
            "MIR_EXPORTED_MODELS", os.environ.get("MIR_EXPORTED_MODELS", str(USER_CACHE / "mir-models"))
        )
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
