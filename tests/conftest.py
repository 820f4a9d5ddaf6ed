import os
from pathlib import Path

import pytest

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's test data, which the repository does not hold."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TOOLRAIL_DATA", default))
    if not folder.is_dir():
        assert "TOOLRAIL_DATA" not in os.environ, f"TOOLRAIL_DATA names no folder: {folder}"
        pytest.skip("third-party test data is absent; point TOOLRAIL_DATA at it")
    return folder
