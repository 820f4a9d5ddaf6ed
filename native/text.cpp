#include "text.hpp"

namespace toolrail {
namespace {

bool any_bit(const u64* bits, u32 begin, u32 end) {
  for (u32 word = begin >> 6; word << 6 < end; ++word) {
    u64 found = bits[word];
    if (word == begin >> 6) found &= ~0ull << (begin & 63);
    if (found) return (word << 6) + std::countr_zero(found) < end;
  }
  return false;
}

}  // namespace

ByteSet leads_of(const Letters* node) {
  ByteSet leads;
  if (node)
    for (const Letters& child : node->next())
      if (child.ch <= kMaxChar) leads.add(Codec::lead_byte(child.ch));
  return leads;
}

bool TextLexer::can_become(Pending pending, u32 ch) const {
  const auto [direct, paired] = pending.ranges();
  return (direct.has(ch) || paired.has(ch)) && (!pending.is_escape() || may_escape(ch));
}

bool TextLexer::viable(const TextPosition& at) const {
  if (const auto& language = text_.language) {
    if (!language->feasible(at.state, at.length)) return false;
    if (!at.tangled()) return true;
    // Finitely many exclusions can't exhaust infinitely many completions.
    if (language->dfa()[at.state].endless && language->max_length() == kUnbounded) return true;
  } else if (!at.taken) {
    const u32 first = at.word->first_word, end = at.word->end_word;
    return at.open_words ? any_bit(at.open_words, first, end) : first < end;
  }
  return can_end(at) || next_char(at) != kNoChar;
}

ByteSet TextLexer::wanted(const TextPosition& at) const {
  if (at.pending) return Codec::next_bytes(at.pending);
  if (!text_.language) return codec_.first_bytes(leads_of(at.word));
  if (at.length >= text_.language->max_length()) return {};
  return codec_.first_bytes(text_.language->dfa()[at.state].leads);
}

// Some viable character that the pending bytes can become.
u32 TextLexer::next_char(const TextPosition& at) const {
  const auto leads_on = [&](u32 ch) {
    TextPosition next = at;
    next.pending = {};
    return advance(next, ch);
  };
  if (!text_.language) {
    for (const Letters& child : at.word->next())
      if (can_become(at.pending, child.ch) && leads_on(child.ch)) return child.ch;
    return kNoChar;
  }
  const Language& language = *text_.language;
  u32 found = kNoChar;
  const auto search = [&](CharRange chars, int target) {
    if (!language.feasible(target, language.longer(at.length))) return false;
    // Only ASCII, or a character that continues an excluded word, can fail, so this loop is short.
    for (u32 ch = chars.first; ch <= chars.last; ++ch)
      if ((!at.pending.is_escape() || may_escape(ch)) && (!at.tangled() || leads_on(ch)))
        return found = ch, true;
    return false;
  };
  for (CharRange range : at.pending.ranges())
    if (language.dfa().any_step(at.state, range, search)) break;
  return found;
}

// The viable character that leaves the least to write.
u32 TextLexer::best_char(const TextPosition& at) const {
  u32 best = kNoChar;
  u64 least = ~0ull;
  const auto consider = [&](u32 ch) {
    TextPosition next = at;
    next.pending = {};
    if (!can_become(at.pending, ch) || !advance(next, ch)) return;
    const bool detour = next.tangled() && !can_end(next);
    const u64 left = 2 * text_.language->remaining(next.state, next.length) + detour;
    if (left < least) least = left, best = ch;
  };
  for (u32 ch : text_.language->dfa().samples()) consider(ch);
  if (at.tangled() || at.pending) {
    for (char ch : kPleasantChars) consider(ch);
    consider(next_char(at));
  }
  return best;
}

std::string TextLexer::completion(TextPosition at, bool first_only) const {
  std::string out;
  while (!can_end(at) && (out.empty() || !first_only)) {
    const u32 ch = best_char(at);
    codec_.encode(at.pending, ch, out);
    at.pending = {};
    advance(at, ch);
  }
  return out;
}

bool TextLexer::reaches(const TextPosition& at, u32 word) const {
  const auto rest = std::u32string_view((*text_.words)[word]).substr(at.length);
  if (!is_open(at, word) || (at.pending && (rest.empty() || !can_become(at.pending, rest[0]))))
    return false;
  const Letters* taken = at.taken;
  for (std::size_t i = 0; taken && i < rest.size(); ++i) taken = follow(taken, rest[i]);
  return !taken || !taken->ends;
}

std::string TextLexer::rest_of_word(const TextPosition& at, u32 word) const {
  std::string out;
  Pending pending = at.pending;
  for (u32 ch : std::u32string_view((*text_.words)[word]).substr(at.length)) {
    codec_.encode(pending, ch, out);
    pending = {};
  }
  return out;
}

}  // namespace toolrail
