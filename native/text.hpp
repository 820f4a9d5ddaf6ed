// The lexeme for strings, keys, free text and whitespace. It never steps into a dead end.
#pragma once

#include <optional>
#include <string>

#include "dfa.hpp"
#include "letters.hpp"

namespace toolrail {

// One of `words` if it has no `language`; else anything in the language except `words`.
struct Text {
  const WordList* words = nullptr;
  std::optional<Language> language;
  u32 cost = 0;
  u32 member = 0;  // For an object's extra keys: the index of their value.
  std::optional<std::string> usual_spacing;  // For whitespace: what templates write here.
  // Otherwise kSeldomEscaped can only be written plainly. A model whose next character is refused
  // would take a backslash as its way round, and then have to spell some other character.
  bool escapes_anything = false;
};

struct TextPosition {
  const Letters* word;    // Null once the text has left `words`.
  const Letters* taken;   // Null once it differs from everything taken.
  const u64* open_words;  // For an object's keys: one bit for each word that may come now.
  int state;
  u32 length;
  Pending pending;

  // Whether the exact characters so far still matter.
  bool tangled() const { return word || taken; }
};

class TextLexer {
 public:
  TextLexer(const Text& text, const Codec& codec) : text_(text), codec_(codec) {}

  static TextPosition start(const Text& text, const Taken* taken, const u64* open_words = nullptr) {
    return {text.words ? text.words->root() : nullptr, taken ? &taken->root : nullptr, open_words};
  }

  // Between characters: whether some completion exists.
  bool viable(const TextPosition& at) const;

  bool can_end(const TextPosition& at) const {
    if (at.pending || (at.taken && at.taken->ends)) return false;
    if (!text_.language) return at.word->ends && is_open(at, at.word->first_word);
    return text_.language->dfa()[at.state].accepting && at.length >= text_.language->min_length() &&
           !(at.word && at.word->ends);
  }

  // A superset of the bytes that `shift` takes.
  ByteSet wanted(const TextPosition& at) const;

  // Sets `ch` to the character that `byte` completes, or to kNoChar.
  bool shift(TextPosition& at, u8 byte, u32& ch) const {
    const bool is_escape = at.pending.is_escape();
    switch (codec_.decode(at.pending, byte, ch)) {
      case Codec::Complete: return (!is_escape || may_escape(ch)) && advance(at, ch);
      case Codec::Partial: ch = kNoChar; return next_char(at) != kNoChar;
      default: return false;
    }
  }

  // For a language: short text that leads to an end, or only its first character.
  std::string completion(TextPosition at, bool first_only) const;

  // For words: whether one is still reachable, and the text that finishes it.
  bool reaches(const TextPosition& at, u32 word) const;
  std::string rest_of_word(const TextPosition& at, u32 word) const;

 private:
  static bool is_open(const TextPosition& at, u32 word) {
    return !at.open_words || at.open_words[word >> 6] >> (word & 63) & 1;
  }

  bool may_escape(u32 ch) const {
    return text_.escapes_anything || ch >= 0x80 || !kSeldomEscaped.has(ch);
  }
  bool can_become(Pending pending, u32 ch) const;

  bool advance(TextPosition& at, u32 ch) const {
    at.word = follow(at.word, ch);
    at.taken = follow(at.taken, ch);
    if (!text_.language) return ++at.length, at.word && viable(at);
    at.state = text_.language->dfa().next(at.state, ch);
    at.length = text_.language->longer(at.length);
    if (at.state == Dfa::kDead) return false;
    return at.tangled() ? viable(at) : text_.language->feasible(at.state, at.length);
  }

  u32 next_char(const TextPosition& at) const;
  u32 best_char(const TextPosition& at) const;

  const Text& text_;
  const Codec& codec_;
};

// The first UTF-8 bytes of the characters that continue a trie.
ByteSet leads_of(const Letters* node);

}  // namespace toolrail
