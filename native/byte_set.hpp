// A set of bytes, and the integer names that every file uses.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <string_view>

#include "uint128.hpp"

namespace toolrail {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

inline constexpr u32 kUnbounded = std::numeric_limits<u32>::max();

// Never part of UTF-8, so it can stand for "the output ends here" among the next bytes.
inline constexpr u8 kEndOfOutput = 0xFF;

struct ByteSet {
  u64 words[4] = {};

  static constexpr ByteSet all() { return {{~0ull, ~0ull, ~0ull, ~0ull}}; }
  static constexpr ByteSet of(u8 byte) {
    ByteSet set;
    set.add(byte);
    return set;
  }
  static constexpr ByteSet of(std::string_view bytes) {
    ByteSet set;
    for (char byte : bytes) set.add(byte);
    return set;
  }
  static constexpr ByteSet range(u8 first, u8 last) {
    ByteSet set;
    for (int byte = first; byte <= last; ++byte) set.add(byte);
    return set;
  }

  constexpr void add(u8 byte) { words[byte >> 6] |= 1ull << (byte & 63); }
  constexpr bool has(u8 byte) const { return words[byte >> 6] >> (byte & 63) & 1; }
  constexpr bool empty() const { return !(words[0] | words[1] | words[2] | words[3]); }
  constexpr bool meets(const ByteSet& other) const { return !(*this & other).empty(); }
  constexpr bool within(const ByteSet& other) const { return (*this - other).empty(); }
  constexpr bool operator==(const ByteSet&) const = default;

  constexpr ByteSet operator&(const ByteSet& other) const {
    ByteSet set;
    for (int i = 0; i < 4; ++i) set.words[i] = words[i] & other.words[i];
    return set;
  }
  constexpr ByteSet operator|(const ByteSet& other) const {
    ByteSet set;
    for (int i = 0; i < 4; ++i) set.words[i] = words[i] | other.words[i];
    return set;
  }
  constexpr ByteSet operator-(const ByteSet& other) const {
    ByteSet set;
    for (int i = 0; i < 4; ++i) set.words[i] = words[i] & ~other.words[i];
    return set;
  }

  int size() const { return rank(255) + has(255); }

  // How many members are smaller than `byte`.
  int rank(u8 byte) const {
    int count = std::popcount(words[byte >> 6] & ((1ull << (byte & 63)) - 1));
    for (int i = 0; i < byte >> 6; ++i) count += std::popcount(words[i]);
    return count;
  }

  template <class Visit>
  void each(Visit&& visit) const {
    for (int i = 0; i < 4; ++i)
      for (u64 rest = words[i]; rest; rest &= rest - 1) visit(u8(i * 64 + std::countr_zero(rest)));
  }
};

inline constexpr ByteSet kDigits = ByteSet::range('0', '9');
inline constexpr ByteSet kNonAscii = ByteSet::range(0x80, 0xFF);

}  // namespace toolrail
