// The lexeme for numbers. A prefix is allowed if exact decimal arithmetic finds a value it starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "letters.hpp"

namespace toolrail {

inline constexpr int kMaxDigits = 27;  // MAX_DIGITS in schema/shapes.py
inline constexpr u32 kMaxNumberBytes = 2 * kMaxDigits + 8;

// A positive decimal: `digits`, padded to kMaxDigits, whose first is worth 10^exponent.
struct Magnitude {
  int exponent;
  u128 digits;

  static Magnitude of(u128 units, int unit_exponent);
  auto operator<=>(const Magnitude&) const = default;
};

// units * 10^exponent
struct Step {
  u128 units;
  int exponent;

  bool divides(Magnitude value) const;
  std::optional<Magnitude> round_up(Magnitude value) const;
};

struct Numbers {
  // The values of one sign: those listed if any are, else a range.
  struct Side {
    bool any = false;
    Magnitude low = Magnitude::of(5, -324), high = Magnitude::of(17976931348623157, 292);
    std::vector<Magnitude> listed;
  };

  Side positive, negative;
  bool zero = false;
  bool integer = false;  // Written without fraction or exponent.
  std::optional<Step> step;
  std::vector<Step> avoided;
  u32 cost = 0;
};

struct NumberPosition {
  enum Phase : u8 { Start, Minus, Zero, Whole, Point, Fraction, E, ExponentSign, Exponent };

  u128 digits;  // Without leading zeros.
  u16 exponent;
  Phase phase;
  u8 count, whole_count, fraction_count, exponent_count;
  bool negative, negative_exponent;
};

class NumberLexer {
 public:
  NumberLexer(const Numbers& numbers, const Taken* taken) : numbers_(numbers), taken_(taken) {}

  bool viable(const NumberPosition& at) const;
  bool can_end(const NumberPosition& at) const;
  ByteSet wanted(const NumberPosition& at) const;
  bool shift(NumberPosition& at, u8 byte) const { return spell(at, byte) && viable(at); }
  std::string completion(NumberPosition at) const;

  // Whether any `count` further digits are sure to stay viable.
  bool takes_any_digits(const NumberPosition& at, int count) const;

  // Equal for every spelling of a value.
  static std::u32string identity(const NumberPosition& at);

 private:
  const Numbers::Side& side(bool negative) const {
    return negative ? numbers_.negative : numbers_.positive;
  }
  bool spell(NumberPosition& at, u8 byte) const;
  bool allows_zero() const;
  bool is_fresh(bool negative, Magnitude value) const;
  std::optional<Magnitude> at_least(bool negative, Magnitude value) const;
  bool finds(bool negative, u128 low_digits, u128 end_digits, int low_exponent,
             int high_exponent) const;
  bool exponent_viable(const NumberPosition& at) const;
  std::pair<int, int> exponents(const NumberPosition& at) const;
  bool finish_within(const NumberPosition& at, int bytes, std::string& out) const;

  const Numbers& numbers_;
  const Taken* taken_;
};

}  // namespace toolrail
