// How values and turns are written: a small program of instructions, assembled from a format.
#pragma once

#include <deque>
#include <vector>

#include "shapes.hpp"

namespace toolrail {

// A rule is a stretch of instructions that runs on one shape, object or array.
enum class Op : u8 {
  Byte,    // Consumes `operand`. Only this may consume a control token's bytes.
  Split,   // Goes on at both `next` and `operand`; the first wins an ambiguous parse.
  Mark,    // Reports `operand` to the reader.
  Text,    // Consumes the syntax's own text number `operand`.
  Return,  // Ends a rule.
  Finish,  // Ends the output.
  Answer,  // Runs rule `operand` on the program's answer shape.
  // In a value's rule:
  Has,      // Passes if the shape has one of the kinds in `operand`.
  Literal,  // Passes if it has the literal `operand`, and counts that as written.
  String,   // Consumes a string's inside.
  Number,   // Consumes a number.
  Array,    // Runs rule `operand` on each of the shape's arrays.
  Object,   // Runs rule `operand` on each of the shape's objects.
  // In a container's rule:
  More,   // Passes if another member may follow.
  Done,   // Passes if the container may close.
  Key,    // Consumes a key's inside.
  Value,  // Runs rule `operand` on the member's shape.
};

struct Instruction {
  Op op;
  u32 operand, next;
  Codec codec;                // For String and Key.
  ByteSet first;              // A superset of the bytes that can be consumed next from here.
  u32 distance = kUnbounded;  // Roughly the bytes of markup from here to the rule's end.
};

class Syntax {
 public:
  Syntax(std::vector<Instruction> instructions, std::vector<Text> texts, u32 start);

  const Instruction& operator[](u32 address) const { return instructions_[address]; }
  const Text& text(u32 index) const { return texts_[index]; }
  u32 start() const { return start_; }

  // The bytes that may follow the lexeme that `address` consumes.
  const ByteSet& follow(u32 address) const {
    return instructions_[instructions_[address].next].first;
  }

 private:
  std::vector<std::vector<u32>> continuations() const;
  ByteSet first_of(const Instruction& instruction, const std::vector<u32>& continuations) const;
  u32 distance_of(const Instruction& instruction) const;

  std::vector<Instruction> instructions_;
  std::vector<Text> texts_;
  u32 start_;
};

}  // namespace toolrail
