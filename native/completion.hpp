// Writes a short, valid ending for a stack by always taking the cheapest way through the syntax.
#pragma once

#include <functional>

#include "step.hpp"

namespace toolrail {

struct Completion {
  static constexpr std::size_t kMaxBytes = 1 << 20;

  std::string text;
  std::vector<bool> is_markup;  // For each byte: whether a control token may supply it.
  // It may repeat a taken word that is shorter than this, had that been taken too.
  u32 fresh_below = 0;
  bool too_long = false;
};

// `known(stack, bytes so far)` is asked after each finished part; true stops the completion there.
Completion complete(Stepper& stepper, const Frame* stack,
                    const std::function<bool(const Frame*, std::size_t)>& known);

}  // namespace toolrail
