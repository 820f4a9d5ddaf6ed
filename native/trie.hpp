// Tokens by their bytes. Siblings are adjacent, and a subtree's tokens are one run of `tokens`.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "byte_set.hpp"

namespace toolrail {

class TokenTrie {
 public:
  struct Entry {
    std::string_view bytes;
    u32 token;
  };

  struct Node {
    ByteSet children;
    u64 ascii_below[2], leads_below;
    u32 first_child;
    u32 begin, own_end, end;  // Tokens that end here come first, then the longer ones.
    u16 depth, height;
    bool non_ascii_below;
    bool malformed;  // Some token of the subtree is not a prefix of valid UTF-8.

    // A superset of the bytes on the paths below.
    ByteSet below() const {
      return {{ascii_below[0], ascii_below[1], non_ascii_below ? ~0ull : 0, leads_below}};
    }
  };

  TokenTrie() = default;
  explicit TokenTrie(std::vector<Entry> entries);

  bool empty() const { return tokens_.empty(); }
  const Node& root() const { return nodes_[0]; }
  const Node& child(const Node& node, u8 byte) const {
    return nodes_[node.first_child + node.children.rank(byte)];
  }

  static void prefetch([[maybe_unused]] const Node& node) {
#ifdef __GNUC__
    __builtin_prefetch(&node);
    __builtin_prefetch(&node.malformed);
#endif
  }

  std::span<const u32> ending_at(const Node& node) const { return run(node.begin, node.own_end); }
  std::span<const u32> below(const Node& node) const { return run(node.own_end, node.end); }
  std::span<const u32> from(const Node& node) const { return run(node.begin, node.end); }

  std::size_t bytes() const { return nodes_.size() * sizeof(Node) + tokens_.size() * sizeof(u32); }

 private:
  std::span<const u32> run(u32 begin, u32 end) const {
    return {tokens_.data() + begin, end - begin};
  }
  void build(const std::vector<Entry>& entries, u32 index, u32 begin, u32 end, u16 depth);

  std::vector<Node> nodes_;
  std::vector<u32> tokens_;
};

}  // namespace toolrail
