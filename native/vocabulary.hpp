// A vocabulary's trie, and the cache that all its constraints share.
#pragma once

#include <stdexcept>
#include <string>

#include "interior.hpp"

namespace toolrail {

class Vocabulary {
 public:
  static constexpr std::size_t kMaxTokenBytes = 4096, kInteriorCacheBytes = 64 << 20;

  struct Length {
    u32 token;
    u16 bytes;
    u16 chars;  // Those that it begins; zero if a backslash makes that depend on the escapes.

    static Length of(std::string_view text, u32 token) {
      const auto chars =
          std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
      return {token, u16(text.size()), u16(text.find('\\') == text.npos ? chars : 0)};
    }
  };

  // Tokens in `reserved` (control and end tokens) never stand for ordinary text.
  Vocabulary(std::vector<std::string> all_tokens, const std::vector<u32>& reserved)
      : tokens(std::move(all_tokens)), is_text(tokens.size(), true) {
    for (u32 token : reserved) is_text.at(token) = false;
    std::vector<TokenTrie::Entry> entries;
    ByteSet singles;
    for (u32 token = 0; token < tokens.size(); ++token) {
      if (tokens[token].size() > kMaxTokenBytes)
        throw std::invalid_argument("token " + std::to_string(token) +
                                    " is longer than 4096 bytes");
      if (tokens[token].empty()) is_text[token] = false;
      if (!is_text[token]) continue;
      entries.push_back({tokens[token], token});
      longest_first.push_back(Length::of(tokens[token], token));
      if (tokens[token].size() == 1) singles.add(tokens[token][0]);
    }
    spells_bytewise = (ByteSet::range(' ', '~') | ByteSet::range(0x80, 0xBF)).within(singles);
    std::ranges::stable_sort(longest_first, std::greater(), &Length::bytes);
    trie = TokenTrie(std::move(entries));
    all_text = TokenSet(std::array{trie.from(trie.root())}, mask_words());
  }

  std::size_t mask_words() const { return (tokens.size() + 31) / 32; }

  const std::vector<std::string> tokens;
  std::vector<bool> is_text;
  TokenTrie trie;
  TokenSet all_text;
  std::vector<Length> longest_first;
  bool spells_bytewise;  // Then a completion never needs more tokens than it has bytes.
  mutable BoundedCache<Interior> interiors{kInteriorCacheBytes};
  mutable BoundedCache<Exits> exits{kInteriorCacheBytes / 8};
};

}  // namespace toolrail
