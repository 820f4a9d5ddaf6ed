// Decodes the inside of a string a byte at a time: UTF-8, and the escapes of JSON and Python.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "byte_set.hpp"

namespace toolrail {

inline constexpr u32 kMaxChar = 0x10FFFF;
inline constexpr u32 kNoChar = kUnbounded;

// The printable ASCII that neither needs an escape nor is given one by common encoders.
inline constexpr ByteSet kSeldomEscaped = ByteSet::range(' ', '~') - ByteSet::of("\"'\\/<>&");

// Inclusive; empty when first > last.
struct CharRange {
  u32 first = 1, last = 0;
  bool empty() const { return first > last; }
  bool has(u32 ch) const { return first <= ch && ch <= last; }
  CharRange operator&(CharRange other) const {
    return {std::max(first, other.first), std::min(last, other.last)};
  }
};

// A character that is partly written.
struct Pending {
  enum Phase : u8 { None, Utf2, Utf3, Utf4, Escape, Utf16Hex, PlainHex, PairSlash, PairU, PairHex };

  u32 base = 0;  // The smallest character that the bytes so far could become.
  Phase phase = None;
  u8 left = 0;  // Bytes or hex digits still to come.

  explicit operator bool() const { return phase != None; }
  bool is_escape() const { return phase >= Escape; }
  u64 packed() const { return u64(base) << 16 | phase << 8 | left; }

  // What it can still become. The second range is what a surrogate pair would reach.
  std::array<CharRange, 2> ranges() const {
    const auto span = [&](int bits) {
      return CharRange{base, u32(std::min<u64>(base + (1ull << bits) - 1, kMaxChar))};
    };
    switch (phase) {
      case Utf2: return {span(6 * left) & CharRange{0x80, kMaxChar}};
      case Utf3: return {span(6 * left) & CharRange{0x800, kMaxChar}};
      case Utf4: return {span(6 * left) & CharRange{0x10000, kMaxChar}};
      case PlainHex: return {span(4 * left)};
      case PairSlash:
      case PairU:
      case PairHex: return {span(std::min(10, 4 * left))};
      case Utf16Hex: {
        const CharRange high = span(4 * left) & CharRange{0xD800, 0xDBFF};
        if (high.empty()) return {span(4 * left)};
        return {span(4 * left), CharRange{pair_base(high.first), pair_base(high.last) + 1023}};
      }
      default: return {CharRange{0, kMaxChar}};
    }
  }

  static u32 pair_base(u32 high_surrogate) { return 0x10000 + ((high_surrogate - 0xD800) << 10); }
};

class Codec {
 public:
  enum Escapes : u8 { Raw, Json, Python };
  enum Result { Invalid, Partial, Complete };

  Codec() = default;
  Codec(Escapes escapes, u8 quote, bool bare_controls) : escapes_(escapes), quote_(quote) {
    if (escapes == Raw) return;
    plain_ = plain_ - ByteSet::of('\\') - ByteSet::of(quote);
    if (!bare_controls) plain_ = plain_ - ByteSet::range(0, 0x1F);
  }

  u64 identity() const { return escapes_ | quote_ << 8 | plain_.has(0) << 16; }

  // The bytes that are written as themselves.
  const ByteSet& plain() const { return plain_; }

  // The bytes that could begin a character whose UTF-8 begins with one of `leads`.
  ByteSet first_bytes(const ByteSet& leads) const {
    return escapes_ == Raw || leads.empty() ? leads : (leads & plain_) | ByteSet::of('\\');
  }

  static ByteSet next_bytes(Pending pending) {
    static constexpr ByteSet continuation = ByteSet::range(0x80, 0xBF);
    static constexpr ByteSet escaped = ByteSet::of("\"'\\/bfnrtuxU");
    static constexpr ByteSet hex = ByteSet::of("0123456789abcdefABCDEF\\u");
    if (pending.phase <= Pending::Utf4) return continuation;
    return pending.phase == Pending::Escape ? escaped : hex;
  }

  // On Complete, `ch` is the character and `pending` is clear.
  Result decode(Pending& pending, u8 byte, u32& ch) const {
    switch (pending.phase) {
      case Pending::None: return begin(pending, byte, ch);
      case Pending::Escape: return unescape(pending, byte, ch);
      case Pending::PairSlash: pending.phase = Pending::PairU; return expect(byte == '\\');
      case Pending::PairU: pending.phase = Pending::PairHex; return expect(byte == 'u');
      case Pending::Utf2:
      case Pending::Utf3:
      case Pending::Utf4:
        if ((byte & 0xC0) != 0x80) return Invalid;
        pending.base |= u32(byte & 0x3F) << 6 * --pending.left;
        return conclude(pending, ch);
      default: return add_hex(pending, byte, ch);
    }
  }

  // Appends the bytes that turn `pending` into `ch`, which must be among its ranges.
  void encode(Pending pending, u32 ch, std::string& out) const {
    if (!pending && ch < 0x80 && plain_.has(ch)) return out.push_back(char(ch));
    if (!pending) {
      u32 unused;
      out.push_back(char(ch < 0x80 ? '\\' : lead_byte(ch)));
      decode(pending, out.back(), unused);
    }
    while (pending) out.push_back(char(toward(pending, ch)));
  }

  static u8 lead_byte(u32 ch) {
    if (ch < 0x80) return ch;
    if (ch < 0x800) return 0xC0 | ch >> 6;
    return ch < 0x10000 ? 0xE0 | ch >> 12 : 0xF0 | ch >> 18;
  }

 private:
  static Result expect(bool ok) { return ok ? Partial : Invalid; }

  Result begin(Pending& pending, u8 byte, u32& ch) const {
    if (byte < 0x80) {
      ch = byte;
      if (plain_.has(byte)) return Complete;
      pending.phase = Pending::Escape;
      return expect(byte == '\\');
    }
    if (byte < 0xC2 || byte > 0xF4) return Invalid;
    const u8 left = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    pending = {u32(byte & (0x3F >> left)) << 6 * left, Pending::Phase(left), left};
    return Partial;
  }

  Result unescape(Pending& pending, u8 byte, u32& ch) const {
    const bool python = escapes_ == Python;
    pending = {};
    switch (byte) {
      case '"':
      case '\\': ch = byte; return Complete;
      case '/': ch = byte; return python ? Invalid : Complete;
      case '\'': ch = byte; return python ? Complete : Invalid;
      case 'b': ch = '\b'; return Complete;
      case 'f': ch = '\f'; return Complete;
      case 'n': ch = '\n'; return Complete;
      case 'r': ch = '\r'; return Complete;
      case 't': ch = '\t'; return Complete;
      case 'u': pending = {0, Pending::Utf16Hex, 4}; return Partial;
      case 'x': pending = {0, Pending::PlainHex, 2}; return expect(python);
      case 'U': pending = {0, Pending::PlainHex, 8}; return expect(python);
      default: return Invalid;
    }
  }

  static Result add_hex(Pending& pending, u8 byte, u32& ch) {
    const u8 letter = byte | 0x20;
    if (!kDigits.has(byte) && (letter < 'a' || letter > 'f')) return Invalid;
    u32 digit = byte <= '9' ? byte - '0' : letter - 'a' + 10;
    --pending.left;
    if (pending.phase == Pending::PairHex && pending.left >= 2) {  // DC00 to DFFF
      if (pending.left == 3) return expect(digit == 0xD);
      if (digit < 0xC) return Invalid;
      digit -= 0xC;
    }
    pending.base |= digit << 4 * pending.left;
    if (pending.phase == Pending::Utf16Hex && !pending.left && pending.base >> 10 == 0xD800 >> 10) {
      pending = {Pending::pair_base(pending.base), Pending::PairSlash, 4};
      return Partial;
    }
    return conclude(pending, ch);
  }

  static Result conclude(Pending& pending, u32& ch) {
    if (pending.left) return Partial;
    const bool valid = !pending.ranges()[0].empty() && pending.base >> 11 != 0xD800 >> 11;
    ch = pending.base;
    pending = {};
    return valid ? Complete : Invalid;
  }

  // Moves `pending` one byte nearer to `ch`, preferring a byte that finishes it.
  u8 toward(Pending& pending, u32 ch) const {
    Pending best;
    int chosen = -1;
    next_bytes(pending).each([&](u8 byte) {
      Pending next = pending;
      u32 decoded = kNoChar;
      const Result result = decode(next, byte, decoded);
      const auto [direct, paired] = next.ranges();
      const bool nearer = result == Partial && (direct.has(ch) || paired.has(ch)) &&
                          (chosen < 0 || (best && next.left <= best.left));
      if (nearer || (result == Complete && decoded == ch)) best = next, chosen = byte;
    });
    pending = best;
    return u8(chosen);
  }

  ByteSet plain_ = ByteSet::all();
  Escapes escapes_ = Raw;
  u8 quote_ = 0;
};

}  // namespace toolrail
