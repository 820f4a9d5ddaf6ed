// An unsigned 128-bit integer: the compiler's own, or this class where it has none, as in MSVC.
#pragma once

#include <bit>
#include <compare>
#include <concepts>
#include <cstdint>
#include <utility>

namespace toolrail {

class Uint128 {
  using Half = std::uint64_t;

 public:
  Uint128() = default;
  constexpr Uint128(Half low) : high_(0), low_(low) {}

  constexpr explicit operator bool() const { return high_ || low_; }
  template <std::unsigned_integral Narrow>
  constexpr explicit operator Narrow() const {
    return Narrow(low_);
  }

  friend constexpr auto operator<=>(const Uint128&, const Uint128&) = default;

  friend constexpr Uint128 operator|(Uint128 a, Uint128 b) {
    return {a.high_ | b.high_, a.low_ | b.low_};
  }
  friend constexpr Uint128 operator<<(Uint128 a, int bits) {
    if (bits >= 64) return {a.low_ << (bits - 64), 0};
    return bits ? Uint128(a.high_ << bits | a.low_ >> (64 - bits), a.low_ << bits) : a;
  }
  friend constexpr Uint128 operator>>(Uint128 a, int bits) {
    if (bits >= 64) return a.high_ >> (bits - 64);
    return bits ? Uint128(a.high_ >> bits, a.low_ >> bits | a.high_ << (64 - bits)) : a;
  }

  constexpr Uint128& operator++() { return *this = *this + 1; }
  friend constexpr Uint128 operator+(Uint128 a, Uint128 b) {
    const Half low = a.low_ + b.low_;
    return {a.high_ + b.high_ + (low < a.low_), low};
  }
  friend constexpr Uint128 operator-(Uint128 a, Uint128 b) {
    return {a.high_ - b.high_ - (a.low_ < b.low_), a.low_ - b.low_};
  }
  friend constexpr Uint128 operator*(Uint128 a, Uint128 b) {
    return {overflow(a.low_, b.low_) + a.high_ * b.low_ + a.low_ * b.high_, a.low_ * b.low_};
  }
  friend constexpr Uint128 operator/(Uint128 a, Uint128 b) { return a.divided_by(b).first; }
  friend constexpr Uint128 operator%(Uint128 a, Uint128 b) { return a.divided_by(b).second; }

 private:
  constexpr Uint128(Half high, Half low) : high_(high), low_(low) {}

  // The high half of a product.
  static constexpr Half overflow(Half a, Half b) {
    constexpr Half kLow = 0xFFFFFFFF;
    const Half first = (a >> 32) * (b & kLow) + ((a & kLow) * (b & kLow) >> 32);
    const Half second = (a & kLow) * (b >> 32) + (first & kLow);
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
  }

  constexpr int width() const {
    return int(high_ ? 64 + std::bit_width(high_) : std::bit_width(low_));
  }

  // The quotient and the remainder.
  constexpr std::pair<Uint128, Uint128> divided_by(Uint128 divisor) const {
    if (!high_ && !divisor.high_) return {low_ / divisor.low_, low_ % divisor.low_};
    Uint128 quotient = 0, rest = *this;
    while (rest >= divisor) {
      int shift = rest.width() - divisor.width();
      if ((divisor << shift) > rest) --shift;
      rest = rest - (divisor << shift);
      quotient = quotient | Uint128(1) << shift;
    }
    return {quotient, rest};
  }

  Half high_, low_;  // In the order in which they compare.
};

#if defined(__SIZEOF_INT128__) && !defined(_MSC_VER)  // clang-cl has the type, but can't divide it.
__extension__ using u128 = unsigned __int128;
#else
using u128 = Uint128;
#endif

}  // namespace toolrail
