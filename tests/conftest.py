from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures"
SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Reference material that the repository may not hold."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference material in ../shared, which a fresh clone lacks")
    return SHARED
