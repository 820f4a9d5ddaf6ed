#include "narrowing.hpp"

namespace toolrail {
namespace {

constexpr u32 kExponentDigits = 2;
constexpr u128 kMaxModulus = 1'000'000;
constexpr CharRange kSurrogates{0xD800, 0xDFFF};
constexpr Taken kSomethingTaken{.digest = 1};

bool has_bit(const u64* bits, u32 index) { return bits[index >> 6] >> (index & 63) & 1; }

u128 power_of_ten(int exponent) { return exponent > 0 ? 10 * power_of_ten(exponent - 1) : 1; }

u32 count_words(const Letters& node) {
  u32 count = node.ends;
  for (const Letters& child : node.next()) count += count_words(child);
  return count;
}

const Numbers::Side& side_of(const Frame& number) {
  return number.in_number.negative ? number.numbers->negative : number.numbers->positive;
}

// Whether every number of this sign is allowed, whatever its digits.
bool is_free(const Frame& number) {
  const Numbers::Side &side = side_of(number), whole_range;
  return side.listed.empty() && side.low == whole_range.low && side.high == whole_range.high &&
         !number.numbers->step && number.numbers->avoided.empty();
}

// Whether states can afford to remember which of a shape's values an array holds.
bool has_few_values(const Shape& shape) {
  const auto few = [](const Numbers& numbers) {
    return std::ranges::all_of(std::array{&numbers.negative, &numbers.positive},
                               [&](const auto* side) {
                                 return !side->any || !side->listed.empty() ||
                                        (numbers.integer && side->high.exponent < 2);
                               });
  };
  return std::ranges::all_of(shape.numbers, few) &&
         std::ranges::none_of(shape.strings,
                              [](const Text& text) { return text.language.has_value(); });
}

// How many of an object's declared keys are behind it.
u32 keys_passed(const Frame& object) {
  const std::vector<u32>& declared = object.objects->declared;
  u32 passed = u32(declared.size());
  while (passed && !has_bit(object.in_members.keys, declared[passed - 1])) --passed;
  return passed;
}

// Without an exponent part, the digits so far matter only by how they compare with each bound's,
// and by their remainder under each step.
void blur_digits(Frame& number, bool loops) {
  NumberPosition& at = number.in_number;
  if (is_free(number)) {
    at.digits = at.count > 0;
    at.exponent = at.negative_exponent = 0;
    if (loops) at.count = 0;
    if (loops || at.phase > NumberPosition::Whole) at.whole_count = 0;
    if (loops || at.phase > NumberPosition::Fraction) at.fraction_count = 0;
    return;
  }
  const Numbers::Side& side = side_of(number);
  if (!side.listed.empty()) return;
  Fingerprint summary = Fingerprint::start().add(u64(at.count));
  for (const Magnitude& bound : {side.low, side.high}) {
    const u128 prefix = bound.digits / power_of_ten(kMaxDigits - at.count);
    if (std::abs(bound.exponent) <= 2 * kMaxDigits)
      summary.add(at.digits<prefix, at.digits> prefix);
  }
  std::vector<Step> steps = number.numbers->avoided;
  if (number.numbers->step) steps.push_back(*number.numbers->step);
  for (const Step& step : steps) {
    if (step.exponent > 6 || step.units > kMaxModulus) return;
    const u128 modulus = step.units * power_of_ten(step.exponent);
    const int excess = at.fraction_count + std::min(step.exponent, 0);
    summary.add(
        u64(excess > 0 ? at.digits % (modulus * power_of_ten(excess)) != 0 : at.digits % modulus));
  }
  at.digits = u128(summary.high) << 64 | summary.low;
}

// A partly written character matters only by where it leads, if all that it can become lead alike.
void blur_character(Frame& text) {
  TextPosition& at = text.in_text;
  const auto [direct, paired] = at.pending.ranges();
  const bool begins_pair = !paired.empty() && at.pending.left < 3;
  const CharRange range = begins_pair ? paired : direct;
  const bool is_utf8 = at.pending.phase <= Pending::Utf4;
  const u64 full_size = 1ull << (is_utf8 ? 6 : 4) * at.pending.left;
  if (direct.last - direct.first + 1 != full_size || !(range & kSurrogates).empty()) return;
  if (direct.first < 0x80 && !text.text->escapes_anything) return;
  const auto is_inside = [&](const Letters& letter) { return range.has(letter.ch); };
  if (at.taken || (at.word && std::ranges::any_of(at.word->next(), is_inside))) return;

  const Dfa& dfa = text.text->language->dfa();
  const int target = dfa.next(at.state, range.first);
  u32 alike = 0;
  dfa.any_step(at.state, range, [&](CharRange part, int other) {
    if (other == target) alike += part.last - part.first + 1;
    return other != target;
  });
  if (alike != range.last - range.first + 1) return;
  at.pending.base = kMaxChar + 1 + begins_pair;
  at.state = target;
  at.word = nullptr;
}

}  // namespace

bool Narrower::shift(Frame& frame, u8 byte) {
  const Frame before = frame;
  if (!stepper_.shift(frame, byte)) return false;
  if (!limits_.canonical) return true;
  if (frame.type == Frame::InNumber) return admits_number(frame) || refuse(Digits);
  return frame.type != Frame::InText || admits_text(before, frame, byte);
}

bool Narrower::admits_text(const Frame& before, const Frame& after, u8 byte) {
  const Text& text = *after.text;
  const TextPosition &was = before.in_text, &at = after.in_text;
  if (const auto& usual = text.usual_spacing)
    return (was.length < usual->size() && u8((*usual)[was.length]) == byte) || refuse(Spacing);

  // Hexadecimal escapes stay only where a listed word holds a control character.
  if (at.pending.phase > Pending::Escape && (text.language || at.pending.base >= 0x20))
    return refuse(Escapes);
  if (was.pending.is_escape()) {
    const Codec& codec = stepper_.syntax[after.address].codec;
    Pending pending = was.pending;
    u32 ch;
    if (codec.decode(pending, byte, ch) == Codec::Complete && codec.plain().has(u8(ch)))
      return refuse(Escapes);
  }
  if (!text.language || text.language->max_length() == kUnbounded) return true;
  return at.length <= std::max<u64>(limits_.length, text.language->remaining(0, 0)) ||
         refuse(Length);
}

bool Narrower::admits_number(const Frame& frame) const {
  const NumberPosition& at = frame.in_number;
  if (at.phase >= NumberPosition::E) return is_free(frame) && at.exponent_count <= kExponentDigits;
  const Numbers::Side& side = side_of(frame);
  if (!side.listed.empty()) return true;
  return at.whole_count <= std::max<int>(limits_.whole_digits, side.low.exponent + 2) &&
         at.fraction_count <= limits_.fraction_digits;
}

bool Narrower::admits(const Frame& stack) {
  if (!limits_.canonical) return true;
  u32 recursion = 0;
  for (const Frame *frame = &stack, *child = nullptr; frame->parent;
       child = frame, frame = frame->parent) {
    if (frame->type != Frame::OnArray && frame->type != Frame::OnObject) continue;
    if (!admits_members(*frame, child && child->tracks)) return false;
    const Frame* outer = frame->parent->parent;
    while (outer && !(outer->type == Frame::OnShape && outer->shape == frame->parent->shape))
      outer = outer->parent;
    recursion += outer != nullptr;
  }
  return recursion <= limits_.recursion || refuse(Recursion);
}

const Frame* Narrower::loosened(const Frame& stack) {
  if (!limits_.loose) return &stack;
  Frame* copy = stepper_.arena.copy(stack);
  if (stack.parent) copy->parent = loosened(*stack.parent);
  if (!stack.taken || !forgets_text(stack)) return copy;
  const Frame* container = &stack;
  while (container->tracks) container = container->parent;
  if (container->type == Frame::OnObject && !container->objects->declared.empty()) return copy;
  copy->taken = nullptr;
  if (stack.type == Frame::InText) copy->in_text.taken = nullptr;
  return copy;
}

// Texts that must all differ are not a regular language. One alone needs no memory.
bool Narrower::admits_members(const Frame& container, bool adding) {
  const u32 distinct = adding + (container.taken ? count_words(container.taken->root) : 0);
  if (container.type == Frame::OnObject) {
    const Objects& objects = *container.objects;
    const u32 most = std::max(limits_.items, objects.min_properties);
    if (limits_.loose && objects.declared.empty() && container.in_members.count > most)
      return refuse(Items);
    return distinct <= (objects.declared.empty() || objects.min_properties) || refuse(ExtraKeys);
  }
  const Arrays& arrays = *container.arrays;
  const u32 needed = std::max({arrays.min_items, arrays.min_counted, u32(arrays.prefix.size())});
  if (distinct > (forgets_text(container) ? 1 : std::max(limits_.distinct_items, needed)))
    return refuse(UniqueItems);
  const MemberPosition& at = container.in_members;
  return std::max(at.count, at.counted) <= std::max(limits_.items, needed) || refuse(Items);
}

// For a container, or for the key or item that it is adding.
bool Narrower::forgets_text(const Frame& frame) const {
  if (frame.tracks) return forgets_text(*frame.parent);
  if (!limits_.canonical || frame.type == Frame::OnObject) return limits_.canonical;
  return frame.type == Frame::OnArray && frame.arrays->unique && frame.arrays->rest &&
         !has_few_values(*frame.arrays->rest);
}

bool Narrower::keeps_order(const Objects& objects) const {
  return !objects.repeatable &&
         (!objects.order.empty() || objects.declared.size() > limits_.any_order_keys);
}

const Frame* Narrower::ordered(const Frame* frame) {
  const u64* open = frame->type == Frame::InText ? frame->in_text.open_words : nullptr;
  if (!open || frame->in_text.length || !keeps_order(*frame->parent->objects)) return frame;
  const Frame& object = *frame->parent;
  const Objects& objects = *object.objects;
  u64* kept = stepper_.arena.allocate<u64>(objects.key_words());
  std::fill_n(kept, objects.key_words(), 0);
  for (const u32 key : std::span(objects.declared).subspan(keys_passed(object))) {
    kept[key >> 6] |= u64(has_bit(open, key)) << (key & 63);
    if (is_needed(object, key)) break;
  }
  if (!std::equal(kept, kept + objects.key_words(), open)) refuse(KeyOrder);
  Frame* copy = stepper_.arena.copy(*frame);
  copy->in_text.open_words = kept;
  return copy;
}

// A copy that is good for its fingerprint only.
const Frame* Narrower::blurred(const Frame& frame) {
  Frame* copy = stepper_.arena.copy(frame);
  if (frame.parent) copy->parent = blurred(*frame.parent);
  const bool forgets = (frame.tracks || frame.taken) && forgets_text(frame);
  if (forgets) copy->written = nullptr, copy->taken = frame.taken ? &kSomethingTaken : nullptr;
  if (frame.type == Frame::OnObject) blur_keys(*copy);
  if (frame.tracks && !forgets) return copy;
  if (frame.type == Frame::InText && frame.text->language && frame.in_text.pending)
    blur_character(*copy);
  if (frame.type == Frame::InNumber && (limits_.canonical || frame.numbers->integer))
    blur_digits(*copy, limits_.loose);
  return copy;
}

void Narrower::blur_keys(Frame& object) {
  const Objects& objects = *object.objects;
  MemberPosition& at = object.in_members;
  if (objects.repeatable) at.count = std::min(at.count, 1u);  // Calls loop, uncounted.
  // In order, a key that was skipped is as good as one that was written. The empty key ends
  // before `ordered` can close it.
  if (!keeps_order(objects) || !objects.implies.empty() || objects.names.words->root()->ends)
    return;
  u64* keys = stepper_.arena.copy(at.keys, 2 * objects.key_words());
  for (const u32 key : std::span(objects.declared).first(keys_passed(object)))
    keys[key >> 6] |= 1ull << (key & 63);
  at.keys = keys;
}

}  // namespace toolrail
