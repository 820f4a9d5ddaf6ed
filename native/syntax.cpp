#include "syntax.hpp"

namespace toolrail {
namespace {

bool calls_rule(Op op) {
  return op == Op::Answer || op == Op::Array || op == Op::Object || op == Op::Value;
}

}  // namespace

Syntax::Syntax(std::vector<Instruction> instructions, std::vector<Text> texts, u32 start)
    : instructions_(std::move(instructions)), texts_(std::move(texts)), start_(start) {
  const auto after_return = continuations();
  for (bool changed = true; changed;) {
    changed = false;
    for (std::size_t address = 0; address < instructions_.size(); ++address) {
      Instruction& instruction = instructions_[address];
      const ByteSet first = first_of(instruction, after_return[address]);
      const u32 distance = distance_of(instruction);
      changed |= first != instruction.first || distance != instruction.distance;
      instruction.first = first;
      instruction.distance = distance;
    }
  }
}

// For each Return, where its callers go on.
std::vector<std::vector<u32>> Syntax::continuations() const {
  std::vector<std::vector<u32>> result(instructions_.size());
  for (const Instruction& call : instructions_) {
    if (!calls_rule(call.op)) continue;
    std::vector<bool> visited(instructions_.size());
    for (std::vector<u32> pending{call.operand}; !pending.empty();) {
      const u32 address = pending.back();
      pending.pop_back();
      if (visited[address]) continue;
      visited[address] = true;
      const Instruction& instruction = instructions_[address];
      if (instruction.op == Op::Return) result[address].push_back(call.next);
      else if (instruction.op != Op::Finish) pending.push_back(instruction.next);
      if (instruction.op == Op::Split) pending.push_back(instruction.operand);
    }
  }
  return result;
}

ByteSet Syntax::first_of(const Instruction& instruction,
                         const std::vector<u32>& continuations) const {
  const ByteSet& next = instructions_[instruction.next].first;
  if (calls_rule(instruction.op)) return instructions_[instruction.operand].first;
  switch (instruction.op) {
    case Op::Byte: return ByteSet::of(u8(instruction.operand));
    case Op::Finish: return ByteSet::of(kEndOfOutput);
    case Op::Split: return next | instructions_[instruction.operand].first;
    case Op::Number: return kDigits | ByteSet::of('-');
    case Op::String:
    case Op::Key: return next | (ByteSet::all() - ByteSet::of(kEndOfOutput));
    case Op::Text: {
      const Dfa::State& start = texts_[instruction.operand].language->dfa()[0];
      return start.accepting ? start.leads | next : start.leads;
    }
    case Op::Return: {
      ByteSet first;
      for (u32 address : continuations) first = first | instructions_[address].first;
      return first;
    }
    default: return next;
  }
}

u32 Syntax::distance_of(const Instruction& instruction) const {
  if (instruction.op == Op::Return || instruction.op == Op::Finish) return 0;
  const u32 next = instructions_[instruction.next].distance;
  if (instruction.op == Op::Split)
    return std::min(next, instructions_[instruction.operand].distance);
  // A member is never free, or a completion could go round a loop of them.
  const bool costs = instruction.op == Op::Byte || instruction.op == Op::More;
  return next == kUnbounded ? next : next + costs;
}

}  // namespace toolrail
