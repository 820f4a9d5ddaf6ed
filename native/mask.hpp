// The tokens that one stack allows, found by walking the token trie with the step function.
#pragma once

#include "interior.hpp"
#include "step.hpp"

namespace toolrail {

struct Program;
class Planner;

// Kept as differences from shared bitsets, so most masks take a few hundred bytes.
struct Mask {
  std::vector<std::shared_ptr<const Interior>> shared;
  TokenSet added;
  // Tokens that only stepping through them, on a particular stack, can decide; and the verdicts.
  std::vector<u32> doubtful, confirmed, removed;
  bool can_finish = false;

  std::size_t bytes() const {
    return added.bytes() + (doubtful.size() + confirmed.size() + removed.size()) * sizeof(u32);
  }
  void write(u32* mask, std::size_t words) const;
  void add_to(u32* mask, std::size_t words) const;
};

// Keeps only the tokens after which the output can still end within `limit` more.
struct Budget {
  Planner& planner;
  u32 limit;
  u32 peak = 0;  // Out: no token, kept or not, needs more than this.
};

// For a sealed stack, through the program's cache.
std::shared_ptr<const Mask> mask_of(const Program& program, Stepper& stepper, const Frame* stack);

Mask mask_within(Budget& budget, const Program& program, Stepper& stepper, const Frame* stack);

}  // namespace toolrail
