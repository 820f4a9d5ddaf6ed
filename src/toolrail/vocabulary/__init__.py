"""Tokens as bytes, read from any of the usual tokenizer formats."""

from toolrail.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
