"""The config file's [judge] section."""

from pydantic import Field, field_validator

from toolrail.files import Json
from toolrail.tune.sections import ConfigPath, Section, Share


class JudgeSettings(Section):
    url: str = Field(repr=False)
    model: str | None = None
    api_key_env: str | None = Field(default=None, repr=False)
    """The name of the variable that holds the key, so that no config file does."""
    extra_body: Json = Field(default={}, repr=False)
    criteria: str = "Prefer the answer that is correct, and that does what the user asked."
    labels: ConfigPath | None = None
    min_agreement: Share = 0
    concurrency: int = Field(default=8, ge=1, le=1024)
    retries: int = Field(default=3, ge=0)
    timeout: float = Field(default=600, gt=0)

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_prompt(cls, fields: Json) -> Json:
        if fields.keys() & {"messages", "model"}:
            raise ValueError("it can't set messages or model")
        return fields
