// The cost function: how many tokens a stack needs to reach the end.
//
// Counting bytes would be three or four times too cautious, so the cost is that of a concrete
// completion, tokenised as tightly as the vocabulary allows. It is an upper bound with a witness.
#pragma once

#include <deque>

#include "completion.hpp"

namespace toolrail {

struct Program;

// The tokens of a completion, without the end token. Witnesses share their tails.
struct Witness {
  u32 token, length;
  std::shared_ptr<Witness> next;

  Witness(u32 token, u32 length, std::shared_ptr<Witness> next)
      : token(token), length(length), next(std::move(next)) {}

  // A long list would overflow the call stack if each link destroyed the next.
  ~Witness() {
    for (auto link = std::move(next); link && link.use_count() == 1;) link = std::move(link->next);
  }
};

class Planner {
  struct Plan;

  // A place in a plan; a null plan is the end of the output.
  struct Cursor {
    const Plan* plan = nullptr;
    u32 offset = 0;

    Cursor after(u32 bytes) const;
    u32 tokens() const;
  };

  // Completions converge, so a plan is a short head and a link into an earlier plan.
  struct Plan {
    struct Choice {
      u32 tokens, token;
      mutable std::shared_ptr<Witness> witness = nullptr;
    };
    Completion head;
    Cursor tail;
    std::vector<Choice> choices;  // From each byte on: the fewest tokens, and the first of them.
  };

 public:
  static constexpr u32 kImpossible = kUnbounded / 2;

  struct Memory {
    std::mutex mutex;
    std::deque<Plan> plans;
    FingerprintMap<Cursor> completions, searches;
    FingerprintMap<u32> peaks;  // For a stack, the Budget::peak of its mask.
    std::size_t bytes = 0;
  };

  // Holds the program's memory, and its lock, while it lives.
  Planner(const Program& program, Stepper& stepper);

  // Tokens to the end, the end token included.
  u32 need(const Frame* stack) { return std::min(best(stack).tokens() + 1, kImpossible); }

  // Null if only the end token is needed.
  std::shared_ptr<Witness> witness(const Frame* stack);

  // Whether the completion invents keys or items, which what is written now could collide with.
  bool depends_on_taken(const Frame* stack) { return fresh_below(completion(stack)); }

  // Completions that invent many unique items never converge, so each costs its whole length.
  bool exhausted() const { return simulated_bytes_ > kMaxSimulatedBytes; }

  u32& peak(const Fingerprint& stack) {
    return memory_.peaks.try_emplace(stack, kUnbounded).first->second;
  }

 private:
  static constexpr std::size_t kMaxSimulatedBytes = 1 << 20;

  static u32 fresh_below(Cursor cursor) { return cursor.plan ? cursor.plan->head.fresh_below : 0; }

  Cursor best(const Frame* stack);
  Cursor completion(const Frame* stack);
  Cursor simulate(const Frame* stack);
  Cursor search(const Frame* stack, Cursor known);
  Cursor store(Completion head, Cursor tail);
  Plan::Choice choose(Cursor from) const;

  const Program& program_;
  Stepper& stepper_;
  Memory& memory_;
  std::lock_guard<std::mutex> lock_;
  std::size_t simulated_bytes_ = 0;
};

}  // namespace toolrail
