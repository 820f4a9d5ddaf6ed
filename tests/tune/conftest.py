import pytest


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    from tests.tune.runs import save_model

    folder = tmp_path_factory.mktemp("base")
    save_model(folder)
    return folder
