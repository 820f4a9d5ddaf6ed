// A position in a constraint. It is a handle on an immutable configuration, so forks are free.
#pragma once

#include "program.hpp"

namespace toolrail {

using PlacedMark = std::pair<u64, u32>;  // Byte position, and mark.

// Every reading of the output after some token. It links to the one before, for rollback, and
// because its frames are shared with earlier configurations.
struct Configuration {
  std::shared_ptr<Configuration> previous;
  InlineArena<3 * sizeof(Frame)> storage;
  std::vector<const Frame*> stacks;                  // Empty once the output has ended.
  std::vector<std::vector<PlacedMark>> unconfirmed;  // For each stack, if marks are recorded.
  u64 position = 0;
  u32 tokens = 0;

  // Tokens that are known to reach the end within the budget. Following them is always allowed,
  // which is what keeps an inexact cost function from ever stranding the output.
  std::shared_ptr<Witness> witness;

  ~Configuration();
};

class Matcher {
 public:
  // The budget must be `min_tokens` or more.
  Matcher(std::shared_ptr<const Program> program, std::optional<u32> budget, bool records_marks);

  // Planner::kImpossible if the vocabulary can't spell any output.
  static u32 min_tokens(const std::shared_ptr<const Program>& program);

  bool accept(u32 token);
  void rollback(u32 count);
  bool finished() const { return now_->stacks.empty(); }
  const Program& program() const { return *program_; }

  // Bits past the vocabulary are cleared.
  void fill_mask(u32* mask, std::size_t words, bool within_budget) const;

  // The text that must come next, given the usual spacing and no needless escapes.
  std::string forced() const;

  // For text that has no tokens. `feed` says how many bytes it took.
  std::size_t feed(std::string_view bytes);
  bool finish();

  // The marks that all readings agree on since the last call, and up to where they agree.
  std::pair<std::vector<PlacedMark>, u64> take_marks();

 private:
  struct Survivor {
    Reading reading;
    u32 origin;
  };

  bool advance(std::string_view bytes, bool is_control, std::optional<u32> token);
  std::shared_ptr<Configuration> successor(const std::vector<Survivor>& survivors,
                                           const Arena& scratch);
  std::vector<PlacedMark> marks_of(const Survivor& survivor) const;
  void confirm_marks(Configuration& next);
  u32 left_after_next() const { return *budget_ - now_->tokens - 1; }

  std::shared_ptr<const Program> program_;
  std::shared_ptr<Configuration> now_;
  std::optional<u32> budget_;
  bool records_marks_;
  std::vector<PlacedMark> confirmed_;
};

}  // namespace toolrail
