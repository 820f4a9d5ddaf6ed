// Tries of characters: fixed ones for keys and enums, persistent ones for what is already written.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "arena.hpp"
#include "byte_set.hpp"

namespace toolrail {

struct Letters {
  const Letters* children = nullptr;  // In order of `ch`.
  u32 child_count = 0;
  u32 ch = 0;
  u32 first_word = 0, end_word = 0;  // In a WordList, the words that pass through here.
  bool ends = false;

  std::span<const Letters> next() const { return {children, child_count}; }
};

// Null stands for the empty trie, in the argument and in the result.
inline const Letters* follow(const Letters* node, u32 ch) {
  if (!node) return nullptr;
  const auto next = node->next();
  const auto found = std::ranges::lower_bound(next, ch, {}, &Letters::ch);
  return found != next.end() && found->ch == ch ? &*found : nullptr;
}

class WordList {
 public:
  // The words must be sorted and distinct.
  explicit WordList(std::vector<std::u32string> words);

  const Letters* root() const { return &nodes_[0]; }
  const std::u32string& operator[](u32 index) const { return words_[index]; }
  u32 size() const { return u32(words_.size()); }

 private:
  std::vector<std::u32string> words_;
  std::vector<Letters> nodes_;
};

// The extra keys of an object, or the items of a unique array, so far.
struct Taken {
  Letters root;
  u64 digest = 0;        // Independent of order.
  bool unknown = false;  // Holds a further word whose text a mask walk did not track.
};

// Numbers and literals are taken as words that begin past Unicode, so no string equals them.
inline constexpr u32 kTakenNumber = 0x200000, kTakenLiteral = 0x300000;

bool is_taken(const Taken* taken, std::u32string_view word);
const Taken* with_word(const Taken* taken, std::u32string_view word, Arena& arena);

// Copies to `to` the parts that live in `from`.
const Taken* relocate(const Taken* taken, const Arena& from, Arena& to);

}  // namespace toolrail
