// The part of a mask that depends only on a text lexeme, not on the stack below it.
//
// Inside a string nearly every token is allowed and only a few hundred reach past its end. Both
// sets are cached by the automaton's content, so all schemas share them, and a mask runs only the
// leftover suffixes against its stack.
#pragma once

#include "text.hpp"
#include "token_set.hpp"
#include "trie.hpp"

namespace toolrail {

class Vocabulary;

// Tokens that add at least a byte to a lexeme and then leave it, by what is left over.
struct Exits {
  std::vector<TokenTrie::Entry> entries;
  TokenTrie trie;
  u32 latest = 0;  // The most bytes that any of them has before it leaves.

  explicit Exits(std::vector<TokenTrie::Entry> leftovers)
      : entries(leftovers), trie(std::move(leftovers)) {}
  std::size_t bytes() const { return trie.bytes() + entries.size() * sizeof(TokenTrie::Entry); }
};

struct Interior {
  TokenSet inside;  // Tokens that end within the lexeme.
  std::shared_ptr<const Exits> exits;

  std::size_t bytes() const { return inside.bytes() + exits->bytes(); }
};

struct TextSite {
  const Text& text;
  const Codec& codec;
  const ByteSet& follow;
};

// Equal wherever the interior is the same.
Fingerprint interior_key(const TokenTrie::Node& node, const TextSite& site, const TextPosition& at);

// For the tokens below `node`, as if the text were untangled.
std::shared_ptr<const Interior> interior_of(const Vocabulary& vocabulary,
                                            const TokenTrie::Node& node, const TextSite& site,
                                            TextPosition at);

// An interior ignores the words that the text may not be. Appends the tokens below `node` for
// which that can make it wrong: those that follow such a word to its end.
void doubt_excluded(const TokenTrie& trie, const TokenTrie::Node& node, const TextSite& site,
                    const TextPosition& at, std::vector<u32>& doubtful);

}  // namespace toolrail
