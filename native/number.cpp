#include "number.hpp"

#include <array>

namespace toolrail {
namespace {

constexpr int kMinExponent = -324, kMaxExponent = 308, kMaxExponentDigits = 3;
constexpr int kMaxAvoidedInARow = 64;

constexpr auto kPowers = [] {
  std::array<u128, kMaxDigits + 2> powers{1};
  for (std::size_t i = 1; i < powers.size(); ++i) powers[i] = powers[i - 1] * 10;
  return powers;
}();
constexpr u128 kLeastDigits = kPowers[kMaxDigits - 1], kEndDigits = kPowers[kMaxDigits];

u128 padded(u128 digits, int count) { return digits * kPowers[kMaxDigits - count]; }

Magnitude successor(Magnitude value) {
  if (++value.digits == kEndDigits) return {value.exponent + 1, kLeastDigits};
  return value;
}

// The worth of the first digit, before any exponent part.
int plain_exponent(const NumberPosition& at) { return at.count - 1 - at.fraction_count; }

Magnitude value_of(const NumberPosition& at) {
  const int written = at.negative_exponent ? -at.exponent : at.exponent;
  return {plain_exponent(at) + written, padded(at.digits, at.count)};
}

std::u32string taken_word(bool negative, Magnitude value) {
  return {kTakenNumber + negative, u32(value.exponent), u32(value.digits >> 64),
          u32(value.digits >> 32), u32(value.digits)};
}

}  // namespace

Magnitude Magnitude::of(u128 units, int unit_exponent) {
  const int count = int(std::ranges::upper_bound(kPowers, units) - kPowers.begin());
  return {unit_exponent + count - 1, padded(units, count)};
}

bool Step::divides(Magnitude value) const {
  int zeros = value.exponent - (kMaxDigits - 1) - exponent;
  if (zeros <= -kMaxDigits) return false;
  if (zeros < 0)
    return value.digits % kPowers[-zeros] == 0 && value.digits / kPowers[-zeros] % units == 0;
  u128 remainder = value.digits % units;
  for (; remainder && zeros; --zeros) remainder = remainder * 10 % units;
  return remainder == 0;
}

std::optional<Magnitude> Step::round_up(Magnitude value) const {
  const int dropped = exponent + (kMaxDigits - 1) - value.exponent;
  if (dropped < 0) return std::nullopt;
  u128 result =
      dropped >= kMaxDigits ? 1 : (value.digits + kPowers[dropped] - 1) / kPowers[dropped];
  if (units != 1) result = (result + units - 1) / units * units;
  if (result >= kEndDigits) return std::nullopt;
  return Magnitude::of(result, exponent);
}

bool NumberLexer::is_fresh(bool negative, Magnitude value) const {
  return !taken_ || !is_taken(taken_, taken_word(negative, value));
}

bool NumberLexer::allows_zero() const { return numbers_.zero && is_fresh(false, {}); }

// The smallest allowed magnitude that is `value` or more, taken or not.
std::optional<Magnitude> NumberLexer::at_least(bool negative, Magnitude value) const {
  const Numbers::Side& values = side(negative);
  if (!values.any || value > values.high) return std::nullopt;
  value = std::max(value, values.low);
  for (int avoided = 0; avoided < kMaxAvoidedInARow; ++avoided, value = successor(value)) {
    if (!values.listed.empty()) {
      const auto found = std::ranges::lower_bound(values.listed, value);
      if (found == values.listed.end()) break;
      value = *found;
    } else if (numbers_.step) {
      const auto multiple = numbers_.step->round_up(value);
      if (!multiple) break;
      value = *multiple;
    }
    if (value > values.high) break;
    if (std::ranges::none_of(numbers_.avoided,
                             [&](const Step& step) { return step.divides(value); }))
      return value;
  }
  return std::nullopt;
}

// Whether an allowed value has its digits in [low_digits, end_digits) at one of the exponents.
bool NumberLexer::finds(bool negative, u128 low_digits, u128 end_digits, int low_exponent,
                        int high_exponent) const {
  const auto first_from = [&](Magnitude from) -> std::optional<Magnitude> {
    while (from.exponent <= high_exponent) {
      if (from.digits >= end_digits) from = {from.exponent + 1, low_digits};
      const auto value = at_least(negative, from);
      if (!value || value->exponent > high_exponent) break;
      if (low_digits <= value->digits && value->digits < end_digits) return value;
      from = {value->exponent + (value->digits >= end_digits), low_digits};
    }
    return std::nullopt;
  };
  auto value = first_from({low_exponent, low_digits});
  for (int passed = 0; value && !is_fresh(negative, *value); ++passed) {
    // Arrays tend to count upwards, so a look at the far end spares a walk over all their items.
    if (passed == 1) {
      const auto far = first_from(std::min(side(negative).high, {high_exponent, low_digits}));
      if (far && is_fresh(negative, *far)) return true;
    }
    value = first_from(successor(*value));
  }
  return value.has_value();
}

// Only a single whole digit may count on an exponent part. Otherwise "75" would pass under a
// maximum of 10, and the model would be forced on to "75e-1".
std::pair<int, int> NumberLexer::exponents(const NumberPosition& at) const {
  if (at.whole_count == 1 && !numbers_.integer) return {kMinExponent, kMaxExponent};
  return {plain_exponent(at),
          at.phase == NumberPosition::Whole ? kMaxDigits - 1 : plain_exponent(at)};
}

bool NumberLexer::viable(const NumberPosition& at) const {
  const int widest = numbers_.integer ? kMaxDigits - 1 : kMaxExponent;
  const auto any_up_to = [&](bool negative, int low, int high) {
    return finds(negative, kLeastDigits, kEndDigits, low, high);
  };
  if (at.phase == NumberPosition::Start)
    return allows_zero() || any_up_to(false, kMinExponent, widest) ||
           any_up_to(true, kMinExponent, widest);
  if (at.phase == NumberPosition::Minus) return any_up_to(true, kMinExponent, widest);
  if (at.phase >= NumberPosition::E) return at.count ? exponent_viable(at) : allows_zero();
  if (!at.count)
    return allows_zero() || any_up_to(at.negative, -kMaxDigits - 1, -at.fraction_count - 1);
  const auto [low, high] = exponents(at);
  return finds(at.negative, padded(at.digits, at.count), padded(at.digits + 1, at.count), low,
               high);
}

bool NumberLexer::exponent_viable(const NumberPosition& at) const {
  const u128 digits = padded(at.digits, at.count);
  const int base = plain_exponent(at);
  for (int more = 0, scale = 1; at.exponent_count + more <= kMaxExponentDigits;
       ++more, scale *= 10) {
    const int low = at.exponent * scale, high = low + scale - 1;
    if (!at.negative_exponent && finds(at.negative, digits, digits + 1, base + low, base + high))
      return true;
    if ((at.negative_exponent || at.phase == NumberPosition::E) &&
        finds(at.negative, digits, digits + 1, base - high, base - low))
      return true;
  }
  return false;
}

bool NumberLexer::can_end(const NumberPosition& at) const {
  using enum NumberPosition::Phase;
  if (at.phase != Zero && at.phase != Whole && at.phase != Fraction && at.phase != Exponent)
    return false;
  if (!at.count) return allows_zero();
  const Magnitude value = value_of(at);
  return at_least(at.negative, value) == value && is_fresh(at.negative, value);
}

// JSON's number syntax, and the bounds on digit runs.
bool NumberLexer::spell(NumberPosition& at, u8 byte) const {
  using enum NumberPosition::Phase;
  const auto enter = [&](NumberPosition::Phase phase) { return at.phase = phase, true; };
  if (!kDigits.has(byte)) {
    const bool whole = at.phase == Zero || at.phase == Whole;
    if (byte == '-' && at.phase == Start) return at.negative = true, enter(Minus);
    if (numbers_.integer) return false;
    if (byte == '.') return whole && at.count < kMaxDigits && enter(Point);
    if (byte == 'e' || byte == 'E') return (whole || at.phase == Fraction) && enter(E);
    at.negative_exponent = byte == '-';
    return (byte == '+' || byte == '-') && at.phase == E && enter(ExponentSign);
  }
  const int digit = byte - '0';
  if (at.phase >= E) {
    at.exponent = at.exponent * 10 + digit;
    return ++at.exponent_count <= kMaxExponentDigits && enter(Exponent);
  }
  if (at.phase <= Minus && digit == 0) return enter(Zero);
  if (at.phase == Zero || at.count == kMaxDigits) return false;
  at.digits = at.digits * 10 + digit;
  at.count += at.digits != 0;
  if (at.phase <= Whole) return ++at.whole_count, enter(Whole);
  return (++at.fraction_count <= kMaxDigits || at.count) && enter(Fraction);
}

ByteSet NumberLexer::wanted(const NumberPosition& at) const {
  static constexpr ByteSet signs = ByteSet::of("-"), others = ByteSet::of("+-.eE");
  const ByteSet punctuation = numbers_.integer ? signs : others;
  const bool too_long = at.phase == NumberPosition::Whole &&
                        Magnitude{at.count, padded(at.digits, at.count)} > side(at.negative).high;
  return too_long || at.phase == NumberPosition::Zero ? punctuation : punctuation | kDigits;
}

bool NumberLexer::takes_any_digits(const NumberPosition& at, int count) const {
  const Numbers::Side& values = side(at.negative);
  const bool whole = at.phase == NumberPosition::Whole;
  if (at.phase >= NumberPosition::E || !at.count || at.count + count > kMaxDigits) return false;
  if (taken_ || !values.listed.empty() || !numbers_.avoided.empty()) return false;
  if (numbers_.step && (!whole || numbers_.step->units != 1 || numbers_.step->exponent != 0))
    return false;
  auto [low, high] = whole ? std::pair(at.count + count - 1, kMaxDigits - 1) : exponents(at);
  const u128 first = padded(at.digits, at.count);
  const u128 last = padded((at.digits + 1) * kPowers[count] - 1, at.count + count);
  low = std::max(low, values.low.exponent + (first < values.low.digits));
  return low <= high && Magnitude{low, last} <= values.high;
}

bool NumberLexer::finish_within(const NumberPosition& at, int bytes, std::string& out) const {
  if (bytes == 0) return can_end(at);
  for (char byte : std::string_view("0123456789-.e")) {
    NumberPosition next = at;
    out.push_back(byte);
    // Testing the value first is far cheaper than testing each prefix.
    if (spell(next, byte) && finish_within(next, bytes - 1, out)) {
      if (viable(next)) return true;
      out.resize(out.size() - (bytes - 1));
    }
    out.pop_back();
  }
  return false;
}

// Digit runs are bounded and no viable prefix dead-ends, so any viable byte makes progress.
std::string NumberLexer::completion(NumberPosition at) const {
  std::string out;
  for (u32 step = 0; step < kMaxNumberBytes; ++step) {
    for (int bytes = 0; bytes <= 2; ++bytes)
      if (finish_within(at, bytes, out)) return out;
    for (char byte : std::string_view("e0123456789.-")) {
      NumberPosition next = at;
      if (!shift(next, byte)) continue;
      out.push_back(byte);
      at = next;
      break;
    }
  }
  return out;
}

std::u32string NumberLexer::identity(const NumberPosition& at) {
  return at.count ? taken_word(at.negative, value_of(at)) : taken_word(false, {});
}

}  // namespace toolrail
