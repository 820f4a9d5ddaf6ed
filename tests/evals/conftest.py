import pytest

from toolrail.evals import endpoint


@pytest.fixture(autouse=True)
def no_waiting_and_no_keys(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_PAUSE", 0.0)
    monkeypatch.delenv("TOOLRAIL_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
