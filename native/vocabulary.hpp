// A vocabulary's trie, and the cache that all its constraints share.
#pragma once

#include <stdexcept>
#include <string>

#include "interior.hpp"

namespace toolrail {

class Vocabulary {
 public:
  static constexpr std::size_t kMaxTokenBytes = 4096, kInteriorCacheBytes = 64 << 20;

  // Tokens in `reserved` (control and end tokens) never stand for ordinary text.
  Vocabulary(std::vector<std::string> all_tokens, const std::vector<u32>& reserved)
      : tokens(std::move(all_tokens)), is_text(tokens.size(), true) {
    for (u32 token : reserved) is_text.at(token) = false;
    std::vector<TokenTrie::Entry> entries;
    ByteSet singles;
    char_counts.resize(32 * mask_words());
    for (u32 token = 0; token < tokens.size(); ++token) {
      if (tokens[token].size() > kMaxTokenBytes)
        throw std::invalid_argument("token " + std::to_string(token) +
                                    " is longer than 4096 bytes");
      if (tokens[token].empty()) is_text[token] = false;
      if (!is_text[token]) continue;
      entries.push_back({tokens[token], token});
      for (char byte : tokens[token]) char_counts[token] += (byte & 0xC0) != 0x80;
      if (tokens[token].find('\\') != std::string::npos) with_backslash.push_back(token);
      if (tokens[token].size() == 1) singles.add(tokens[token][0]);
    }
    spells_bytewise = (ByteSet::range(' ', '~') | ByteSet::range(0x80, 0xBF)).within(singles);
    trie = TokenTrie(std::move(entries));
    all_text = TokenSet(std::array{trie.from(trie.root())}, mask_words());
  }

  std::size_t mask_words() const { return (tokens.size() + 31) / 32; }

  const std::vector<std::string> tokens;
  std::vector<bool> is_text;
  TokenTrie trie;
  TokenSet all_text;
  std::vector<u16> char_counts;     // The characters that each token begins, read as plain UTF-8.
  std::vector<u32> with_backslash;  // Those for which escapes may make that wrong.
  bool spells_bytewise;             // Then a completion never needs more tokens than it has bytes.
  mutable BoundedCache<Interior> interiors{kInteriorCacheBytes};
  mutable BoundedCache<Exits> exits{kInteriorCacheBytes / 8};
};

}  // namespace toolrail
