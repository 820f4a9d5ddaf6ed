import gc

import pytest


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    from tests.tune.runs import save_model

    folder = tmp_path_factory.mktemp("base")
    save_model(folder)
    return folder


@pytest.fixture
def quick_collections():
    """Each stage collects garbage twice, which would walk all that earlier tests imported."""
    gc.freeze()
    yield
    gc.unfreeze()
