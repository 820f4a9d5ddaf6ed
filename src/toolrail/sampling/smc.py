"""Sequential Monte Carlo: many masked samples at once, weighted by what their masks removed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from toolrail.sampling.model import Floats, Predictor, draw, log_sum, pick
from toolrail.sampling.prefixes import NO_MASS, NextTokens, Prefix


@dataclass(frozen=True, slots=True)
class Population:
    particles: list[Prefix]
    log_weights: Floats

    @property
    def log_mean_weight(self) -> float:
        """The mean weight estimates the constraint's total probability, without bias."""
        return log_sum(self.log_weights) - math.log(len(self.particles))

    def without_cut(self) -> Population:
        """Gives no weight to the particles that ran out of room."""
        finished = [particle.finished for particle in self.particles]
        return Population(self.particles, np.where(finished, self.log_weights, -np.inf))

    def choose(self, rng: np.random.Generator) -> Prefix:
        if self.log_mean_weight == -np.inf:
            raise ValueError(NO_MASS)
        return self.particles[draw(self.log_weights, rng)[0]]


def run_particles(
    predictor: Predictor, start: Prefix, count: int, rng: np.random.Generator
) -> Population:
    """With one particle, this is plain masked sampling."""
    population = Population([start] * count, np.zeros(count))
    while _moving(population):
        if _effective_size(population.log_weights) < count / 2:
            population = _resampled(population, rng)
        population = _advanced(population, predictor, rng)
    return population


def _moving(population: Population) -> dict[Prefix, list[int]]:
    """Particles that agree so far cost one prediction between them."""
    places: dict[Prefix, list[int]] = {}
    for place, particle in enumerate(population.particles):
        if not particle.stopped and population.log_weights[place] > -np.inf:
            places.setdefault(particle, []).append(place)
    return places


def _advanced(population: Population, predictor: Predictor, rng: np.random.Generator) -> Population:
    if not (moving := _moving(population)):
        return population
    particles, log_weights = list(population.particles), population.log_weights.copy()
    rows = predictor.after([prefix.tokens for prefix in moving])
    for (prefix, places), logprobs in zip(moving.items(), rows, strict=True):
        options = NextTokens(prefix, logprobs)
        log_weights[places] += options.log_mass - prefix.log_potential
        if options.log_mass == -np.inf:
            continue
        drawn = draw(options.scores, rng, len(places))
        children = {index: options.take(index) for index in set(drawn)}
        for place, index in zip(places, drawn, strict=True):
            particles[place] = children[index]
    return Population(particles, log_weights)


def _effective_size(log_weights: Floats) -> float:
    return math.exp(2 * log_sum(log_weights) - log_sum(2 * log_weights))


def _resampled(population: Population, rng: np.random.Generator) -> Population:
    """Systematic: one random offset, so a particle's copies are within one of their expectation."""
    count = len(population.particles)
    kept = pick(population.log_weights, (rng.random() + np.arange(count)) / count)
    particles = [population.particles[place] for place in kept]
    return Population(particles, np.full(count, population.log_mean_weight))
