// The step function, from which masks, budgets, drafts and the parse all derive.
//
// `settle` follows everything that consumes no input, to the stacks that are ready for a byte.
// `shift` gives a ready stack its byte.
#pragma once

#include <string_view>
#include <vector>

#include "members.hpp"
#include "syntax.hpp"

namespace toolrail {

// The most readings of an ambiguous union that are kept. The cheapest come first.
inline constexpr u32 kMaxStacks = 1024;

// The marks that a reading has passed, last first.
struct MarkTrail {
  const MarkTrail* previous;
  u64 position;
  u32 mark;
};

struct Reading {
  const Frame* stack;
  const MarkTrail* marks = nullptr;
};

// Working memory that each thread reuses.
struct Scratch {
  InlineArena<1 << 16> arena;
  std::vector<Reading> ready;

  static Scratch& local();
};

class Stepper {
 public:
  Stepper(const Syntax& syntax, const Shape* answer)
      : syntax(syntax), scratch(Scratch::local()), arena(scratch.arena), answer_(answer) {}

  // Appends to `scratch.ready` those that may take one of the bytes `wanted`.
  void settle(Reading reading, const ByteSet& wanted);

  // For ready frames.
  ByteSet wanted(const Frame& frame) const;
  bool shift(Frame& frame, u8 byte);

  // Appends to `out` what `reading` becomes after the bytes, each future once.
  void consume(Reading reading, std::string_view bytes, bool is_control, std::vector<Reading>& out);
  std::vector<Reading> endings(Reading reading);
  bool can_finish(const Frame* stack);

  // The parts of `settle`, for those who choose their own way through the syntax.
  bool passes(const Frame& frame, const Instruction& guard);
  const Frame* moved(const Frame* frame, u32 address);
  const Frame* with_literal(const Frame* frame, u32 kind);
  void enter(const Frame* frame, std::vector<const Frame*>& children);
  const Frame* leave(const Frame& frame, bool text_unknown = false);
  bool can_end(const Frame& lexeme) const;

  TextLexer text_lexer(const Frame& frame) const {
    return {*frame.text, syntax[frame.address].codec};
  }

  const Syntax& syntax;
  Scratch& scratch;
  Arena& arena;

  bool records_marks = false;
  u64 position = 0;            // In bytes; what marks record.
  bool usual_spacing = false;  // Allows only the whitespace that templates write.
  bool guessed = false;        // Set when a step depended on text that is unknown.

 private:
  void run(const Frame* frame, u32 address, const MarkTrail* marks, const ByteSet& wanted);
  template <class Visit>
  void each_child(const Frame* frame, u32 address, Visit&& visit);
  bool offers(const Shape& shape, u32 kinds, const Taken* taken);
  bool offers(const Text& text, const Taken* taken);
  bool has_more(const Frame& container);

  const Shape* answer_;
};

}  // namespace toolrail
