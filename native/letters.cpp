#include "letters.hpp"

#include "fingerprint.hpp"

namespace toolrail {

WordList::WordList(std::vector<std::u32string> words) : words_(std::move(words)) {
  std::size_t letters = 1;
  for (const auto& word : words_) letters += word.size();
  nodes_.reserve(letters);  // Nodes point at each other, so they must never move.
  nodes_.push_back({.end_word = size()});

  std::size_t level_end = 1, depth = 0;
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    if (index == level_end) level_end = nodes_.size(), ++depth;
    Letters& node = nodes_[index];
    node.ends = node.first_word < node.end_word && words_[node.first_word].size() == depth;
    node.children = nodes_.data() + nodes_.size();
    for (u32 word = node.first_word + node.ends; word < node.end_word; ++word) {
      const u32 ch = words_[word][depth];
      if (!node.child_count || nodes_.back().ch != ch) {
        nodes_.push_back({.ch = ch, .first_word = word});
        ++node.child_count;
      }
      nodes_.back().end_word = word + 1;
    }
  }
}

bool is_taken(const Taken* taken, std::u32string_view word) {
  const Letters* node = taken ? &taken->root : nullptr;
  for (u32 ch : word) node = follow(node, ch);
  return node && node->ends;
}

const Taken* with_word(const Taken* taken, std::u32string_view word, Arena& arena) {
  Taken* result = arena.copy(taken ? *taken : Taken{});
  Letters* node = &result->root;
  Fingerprint hash = Fingerprint::start();
  for (u32 ch : word) {
    hash.add(ch);
    const auto old = node->next();
    const auto split = std::ranges::lower_bound(old, ch, {}, &Letters::ch);
    const bool known = split != old.end() && split->ch == ch;
    Letters* children = arena.allocate<Letters>(old.size() + !known);
    Letters* child = std::copy(old.begin(), split, children);
    if (!known) *child = {.ch = ch};
    std::copy(split, old.end(), child + !known);
    node->children = children;
    node->child_count += !known;
    node = child;
  }
  node->ends = true;
  result->digest += hash.add(word.size()).high;
  return result;
}

const Taken* relocate(const Taken* taken, const Arena& from, Arena& to) {
  if (!from.owns(taken)) return taken;
  Taken* result = to.copy(*taken);
  std::vector<Letters*> pending{&result->root};
  while (!pending.empty()) {
    Letters* node = pending.back();
    pending.pop_back();
    if (!from.owns(node->children)) continue;
    Letters* children = to.copy(node->children, node->child_count);
    node->children = children;
    for (u32 i = 0; i < node->child_count; ++i) pending.push_back(children + i);
  }
  return result;
}

}  // namespace toolrail
