// An automaton over characters, and the lengths at which it can still accept.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "codec.hpp"
#include "fingerprint.hpp"

namespace toolrail {

// Printable ASCII, in the order that completions prefer.
inline constexpr std::string_view kPleasantChars =
    "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_-. /:!#$%&()*+,;<=>?@[]^`{|}~'";

class Dfa {
 public:
  static constexpr int kDead = -1;

  struct State {
    ByteSet leads;  // The first UTF-8 bytes of the characters that lead on.
    std::vector<int> successors;
    u32 shortest = kUnbounded;  // Characters to the nearest accepting state.
    bool accepting = false;
    bool endless = true;  // Has infinitely many completions.
  };

  // `starts` cut the characters into intervals, `classes` group those, and `table` maps a state
  // and a class to a state. Every state must reach an accepting one.
  Dfa(std::vector<u32> starts, std::vector<u32> classes, const std::vector<std::vector<int>>& table,
      const std::vector<bool>& accepting);

  int next(int state, u32 ch) const {
    return by_class(state, ch < 128 ? ascii_classes_[ch] : classes_[interval_of(ch)]);
  }
  int by_class(int state, u32 char_class) const {
    return table_[state * class_count_ + char_class];
  }

  // Calls `visit(characters, target)` on each live part of `range` until one returns true.
  template <class Visit>
  bool any_step(int state, CharRange range, Visit&& visit) const {
    if (range.empty()) return false;
    for (std::size_t i = interval_of(range.first); i < starts_.size() && starts_[i] <= range.last;
         ++i) {
      const int target = by_class(state, classes_[i]);
      if (target != kDead && visit(range & interval(i), target)) return true;
    }
    return false;
  }

  const State& operator[](int state) const { return states_[state]; }
  std::size_t size() const { return states_.size(); }
  bool all_endless() const { return all_endless_; }
  const Fingerprint& identity() const { return identity_; }
  std::span<const u32> samples() const { return samples_; }  // One character for each class.
  std::span<const u32> non_ascii_classes() const { return non_ascii_classes_; }
  const ByteSet& leads_of(u32 char_class) const { return class_leads_[char_class]; }

 private:
  std::size_t interval_of(u32 ch) const {
    return std::ranges::upper_bound(starts_, ch) - starts_.begin() - 1;
  }
  CharRange interval(std::size_t i) const {
    return {starts_[i], i + 1 < starts_.size() ? starts_[i + 1] - 1 : kMaxChar};
  }
  std::vector<ByteSet> describe_classes();
  void measure_paths();

  std::vector<u32> starts_, classes_, samples_, non_ascii_classes_;
  std::vector<ByteSet> class_leads_;
  std::vector<int> table_;
  std::vector<State> states_;
  u32 ascii_classes_[128];
  std::size_t class_count_;
  bool all_endless_ = false;
  Fingerprint identity_ = Fingerprint::start();
};

// What a Dfa accepts between two lengths. Lengths are counters, so bounds cost no states.
class Language {
 public:
  Language(std::shared_ptr<const Dfa> dfa, u32 min_length, u32 max_length);

  const Dfa& dfa() const { return *dfa_; }
  u32 min_length() const { return min_; }
  u32 max_length() const { return max_; }

  // With no maximum, and a minimum that is zero or the same.
  Language loosened(u32 min_length) const {
    Language copy = *this;
    copy.min_ = min_length;
    copy.max_ = kUnbounded;
    return copy;
  }

  // The fewest further characters that reach an accepting state and `min_length`.
  u64 remaining(int state, u32 length) const {
    if (length >= min_) return (*dfa_)[state].shortest;
    return u64(min_ - length) + overshoot(min_ - length)[state];
  }
  bool feasible(int state, u32 length) const {
    return length + remaining(state, length) <= std::min(max_, kUnbounded - 1);
  }

  // Past `min_length`, an unbounded length no longer matters, and configurations can repeat.
  u32 longer(u32 length) const {
    return max_ == kUnbounded && length >= min_ ? length : length + 1;
  }

  // The most characters that any state needs beyond `min_length`, and whether all can reach it.
  u32 max_overshoot() const { return max_overshoot_; }
  bool always_stretches() const { return always_stretches_; }

 private:
  const u32* overshoot(u32 missing) const {
    const u32 rows = u32(overshoots_.size() / dfa_->size());
    const u32 row = missing < rows ? missing : cycle_ + (missing - cycle_) % (rows - cycle_);
    return &overshoots_[row * dfa_->size()];
  }

  std::shared_ptr<const Dfa> dfa_;
  u32 min_, max_;
  // Row n: by how much each state must overshoot when n characters are missing. The rows repeat
  // from `cycle_` on, which keeps a minimum of 100,000 cheap.
  std::vector<u32> overshoots_;
  u32 cycle_ = 0, max_overshoot_ = 0;
  bool always_stretches_ = true;
};

}  // namespace toolrail
