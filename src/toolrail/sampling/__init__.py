"""Sampling that keeps the model's own distribution. Only the names below are public."""

from toolrail.constraint.automaton import TokenAutomaton, token_automaton
from toolrail.sampling.hmm import HMM
from toolrail.sampling.methods import Sample, sample
from toolrail.sampling.parallel import ParallelPosterior, denoise, sample_parallel

__all__ = [
    "HMM",
    "ParallelPosterior",
    "Sample",
    "TokenAutomaton",
    "denoise",
    "sample",
    "sample_parallel",
    "token_automaton",
]
