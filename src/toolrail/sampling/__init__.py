"""Sampling that keeps the model's own distribution. Only the names below are public."""

from toolrail.constraint.automaton import TokenAutomaton, token_automaton
from toolrail.sampling.hmm import HMM
from toolrail.sampling.methods import Sample, sample

__all__ = ["HMM", "Sample", "TokenAutomaton", "sample", "token_automaton"]
