// Lifts a byte automaton to classes of tokens. constraint/automaton.py explains the layout.
#pragma once

#include "byte_automaton.hpp"

namespace toolrail {

// Has no states if the vocabulary can spell no output.
struct TokenAutomaton {
  std::vector<u32> class_of;
  std::vector<u32> sources, targets, labels;
  std::vector<u32> label_starts{0}, label_classes;
  std::vector<u32> distance;
};

TokenAutomaton token_automaton(const Program& program, const ByteAutomaton& bytes);

}  // namespace toolrail
