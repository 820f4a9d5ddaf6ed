import pytest

from toolrail.client import transport


@pytest.fixture(autouse=True)
def no_waiting_and_no_keys(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_BACKOFF_SECONDS", 0.0)
    monkeypatch.delenv("TOOLRAIL_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
