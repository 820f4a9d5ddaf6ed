// A constraint as a minimal deterministic automaton over bytes and control tokens.
#pragma once

#include "narrowing.hpp"
#include "program.hpp"

namespace toolrail {

struct Arc {
  u32 symbol;  // A byte, or 256 plus an index into the program's control tokens.
  u32 target;

  auto operator<=>(const Arc&) const = default;
};

// State 0 is the start. The empty language has no states.
struct ByteAutomaton {
  std::vector<std::vector<Arc>> arcs;
  std::vector<bool> accepting;
  u32 reasons = 0;  // See Narrower::reasons.

  u32 size() const { return u32(arcs.size()); }

  // The fewest arcs from each state to an accepting one, or kUnbounded.
  std::vector<u32> distances() const;
};

// Nothing, if it has more than `max_states`, or takes several times that many to find.
std::optional<ByteAutomaton> byte_automaton(const Program& program, const Limits& limits,
                                            u32 max_states);

}  // namespace toolrail
