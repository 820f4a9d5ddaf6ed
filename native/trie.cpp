#include "trie.hpp"

#include <algorithm>

#include "codec.hpp"

namespace toolrail {
namespace {

bool begins_valid_utf8(std::string_view bytes) {
  const Codec utf8;
  Pending pending;
  u32 ch;
  for (char byte : bytes)
    if (utf8.decode(pending, byte, ch) == Codec::Invalid) return false;
  const CharRange range = pending.ranges()[0];
  return !range.empty() && !(range.first >= 0xD800 && range.last <= 0xDFFF);
}

}  // namespace

TokenTrie::TokenTrie(std::vector<Entry> entries) {
  std::ranges::stable_sort(entries, {}, &Entry::bytes);
  tokens_.reserve(entries.size());
  for (const Entry& entry : entries) tokens_.push_back(entry.token);
  nodes_.emplace_back();
  build(entries, 0, 0, u32(entries.size()), 0);
  nodes_.shrink_to_fit();
}

void TokenTrie::build(const std::vector<Entry>& entries, u32 index, u32 begin, u32 end, u16 depth) {
  Node node{.first_child = u32(nodes_.size()), .begin = begin, .own_end = begin, .end = end};
  node.depth = depth;
  while (node.own_end < end && entries[node.own_end].bytes.size() == depth) ++node.own_end;
  node.malformed = node.own_end > begin && !begins_valid_utf8(entries[begin].bytes);
  for (u32 i = node.own_end; i < end; ++i) node.children.add(entries[i].bytes[depth]);
  nodes_.resize(nodes_.size() + node.children.size());

  ByteSet below = node.children;
  for (u32 first = node.own_end, slot = node.first_child; first < end; ++slot) {
    u32 last = first;
    while (last < end && entries[last].bytes[depth] == entries[first].bytes[depth]) ++last;
    build(entries, slot, first, last, depth + 1);
    below = below | nodes_[slot].below();
    node.height = std::max<u16>(node.height, nodes_[slot].height + 1);
    node.malformed |= nodes_[slot].malformed;
    first = last;
  }
  std::copy_n(below.words, 2, node.ascii_below);
  node.leads_below = below.words[3];
  node.non_ascii_below = below.meets(kNonAscii);
  nodes_[index] = node;
}

}  // namespace toolrail
