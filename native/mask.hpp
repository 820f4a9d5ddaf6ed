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
  std::vector<u32> removed;
  bool can_finish = false;

  std::size_t bytes() const { return added.bytes() + removed.size() * sizeof(u32); }
  void write(u32* mask, std::size_t words) const;
  void add_to(u32* mask, std::size_t words) const;
};

// Keeps only the tokens after which the output can still end within `limit` more.
struct Budget {
  Planner& planner;
  u32 limit;
  u32 peak = 0;  // Out: no token, kept or not, needs more than this.
};

Mask compute_mask(const Program& program, Stepper& stepper, const Frame* stack, Budget* budget = nullptr);

}  // namespace toolrail
