// What a finite automaton keeps of a constraint: which stacks it admits, and which it may merge.
//
// The first stack found stands for all that share its key. So two stacks may share a key only if
// the admitted ways to finish them are the same.
#pragma once

#include "step.hpp"

namespace toolrail {

// The defaults narrow nothing. `Narrowing` in constraint/automaton.py explains each.
struct Limits {
  bool canonical = false;
  u32 any_order_keys = kUnbounded, recursion = kUnbounded, items = kUnbounded, length = kUnbounded;
  u32 whole_digits = kUnbounded, fraction_digits = kUnbounded, distinct_items = kUnbounded;
  // Free keys, unique items and unbounded numbers' digits loop instead. A matcher must then check.
  bool loose = false;
};

class Narrower {
 public:
  // In the order of `_REASONS` in constraint/automaton.py.
  enum Reason {
    Spacing,
    Escapes,
    KeyOrder,
    ExtraKeys,
    UniqueItems,
    Recursion,
    Items,
    Length,
    Digits
  };

  Narrower(const Limits& limits, Stepper& stepper) : limits_(limits), stepper_(stepper) {}

  // Like Stepper::shift, but false for what is narrowed away inside a lexeme.
  bool shift(Frame& frame, u8 byte);
  bool admits(const Frame& stack);
  // If loose, the stack without its memory of the free keys and unique items so far.
  const Frame* loosened(const Frame& stack);
  Fingerprint key(const Frame& stack) { return fingerprint(blurred(stack), stepper_.arena); }

  // For a ready frame: closes the keys that would come out of order.
  const Frame* ordered(const Frame* frame);

  u32 reasons() const { return reasons_; }  // One bit for each that took something away.

 private:
  bool refuse(Reason reason) { return reasons_ |= 1u << reason, false; }
  bool admits_text(const Frame& before, const Frame& after, u8 byte);
  bool admits_number(const Frame& frame) const;
  bool admits_members(const Frame& container, bool adding);
  bool keeps_order(const Objects& objects) const;
  bool forgets_text(const Frame& frame) const;

  const Frame* blurred(const Frame& frame);
  void blur_keys(Frame& object);

  const Limits limits_;
  Stepper& stepper_;
  u32 reasons_ = 0;
};

}  // namespace toolrail
