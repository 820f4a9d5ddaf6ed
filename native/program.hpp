// A compiled constraint: a syntax, the shapes it runs on, and the caches that its matchers share.
#pragma once

#include "mask.hpp"
#include "planner.hpp"
#include "vocabulary.hpp"

namespace toolrail {

struct Program {
  static constexpr std::size_t kMaskCacheBytes = 4 << 20;

  std::shared_ptr<const Vocabulary> vocabulary;  // Null in a program that only reads text.
  std::shared_ptr<const Syntax> syntax;
  std::vector<u32> control_tokens;  // Those that the syntax spells out.
  std::vector<u32> end_tokens;

  Objects turn;
  const Shape* answer = nullptr;
  std::optional<WordList> tool_names;
  std::vector<std::shared_ptr<const ShapeGraph>> graphs;  // Keeps the shapes alive.

  mutable BoundedCache<Mask> masks{kMaskCacheBytes};
  mutable Planner::Memory plans;

  Stepper stepper() const { return {*syntax, answer}; }
  bool is_control(u32 token) const { return std::ranges::count(control_tokens, token); }
  bool is_end(u32 token) const { return std::ranges::count(end_tokens, token); }
};

}  // namespace toolrail
