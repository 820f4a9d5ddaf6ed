#include "members.hpp"

namespace toolrail {
namespace {

bool has_bit(const u64* bits, u32 index) { return bits[index >> 6] >> (index & 63) & 1; }
void set_bit(u64* bits, u32 index) { bits[index >> 6] |= 1ull << (index & 63); }

const u64* needed_keys(const Frame& object) {
  return object.in_members.keys + object.objects->key_words();
}

u32 count_bits(const u64* bits, std::size_t words) {
  u32 count = 0;
  for (std::size_t i = 0; i < words; ++i) count += std::popcount(bits[i]);
  return count;
}

// In declared order a key is open if it skips nothing that is, or that it makes, necessary.
void keep_declared_order(const Frame& object, u64* open, Arena& arena) {
  const Objects& objects = *object.objects;
  const u64* written = object.in_members.keys;
  u64* allowed = arena.allocate<u64>(objects.key_words());
  u64* skipped = arena.allocate<u64>(objects.key_words());
  std::fill_n(allowed, objects.key_words(), 0);
  std::fill_n(skipped, objects.key_words(), 0);

  std::size_t resume = objects.order.size();
  while (resume && !has_bit(written, objects.order[resume - 1])) --resume;
  if (object.taken) resume = objects.order.size();  // Extra keys come last.

  for (std::size_t position = 0; position < objects.order.size(); ++position) {
    const u32 key = objects.order[position];
    const u64 reachable = object.in_members.count + objects.order.size() - position;
    const auto was_skipped = [&](u32 other) { return has_bit(skipped, other); };
    if (position >= resume && reachable + objects.extra_capacity >= objects.min_properties &&
        (objects.implies.empty() || std::ranges::none_of(objects.implies[key], was_skipped)))
      set_bit(allowed, key);
    if (is_needed(object, key)) break;
    // A key that is closed now stays unwritten, just like one that is passed over.
    if (!has_bit(written, key)) set_bit(skipped, key);
  }
  for (std::size_t i = 0; i < objects.key_words(); ++i) open[i] &= allowed[i];
}

}  // namespace

bool is_needed(const Frame& object, u32 member) { return has_bit(needed_keys(object), member); }

OpenKeys open_keys(const Frame& object, Arena& arena) {
  const Objects& objects = *object.objects;
  const std::size_t words = objects.key_words();
  const u32 count = object.in_members.count, needed = count_bits(needed_keys(object), words);
  const bool has_room = u64(count) + needed < objects.max_properties;

  u64* open = arena.copy(has_room ? objects.permitted.data() : needed_keys(object), words);
  for (std::size_t i = 0; i < words; ++i) open[i] &= ~object.in_members.keys[i];
  bool extras = has_room && !objects.extras.empty();
  if (!objects.order.empty()) {
    keep_declared_order(object, open, arena);
    extras &= !needed && u64(count) + objects.extra_capacity >= objects.min_properties;
  }
  return {count_bits(open, words) ? open : nullptr, extras};
}

void add_key(Frame& object, u32 member, Arena& arena) {
  const Objects& objects = *object.objects;
  MemberPosition& at = object.in_members;
  at.member = member;
  at.count += objects.max_properties != kUnbounded || at.count < objects.min_properties;
  if (objects.repeatable || member >= objects.names.words->size()) return;

  const std::size_t words = objects.key_words();
  u64* keys = arena.copy(at.keys, 2 * words);
  set_bit(keys, member);
  if (!objects.implies.empty())
    for (u32 implied : objects.implies[member]) set_bit(keys + words, implied);
  for (std::size_t i = 0; i < words; ++i) keys[words + i] &= ~keys[i];
  at.keys = keys;
}

OpenItems open_items(const Frame& array) {
  const Arrays& arrays = *array.arrays;
  const MemberPosition& at = array.in_members;
  if (at.count >= arrays.max_items) return {};
  if (at.count < arrays.prefix.size()) return {arrays.prefix[at.count]};
  const u32 missing = arrays.min_counted - std::min(at.counted, arrays.min_counted);
  const bool has_room = u64(at.count) + missing < arrays.max_items;
  return {has_room ? arrays.rest : nullptr,
          at.counted < arrays.max_counted ? arrays.counted : nullptr};
}

void add_item(Frame& array, bool counted) {
  const Arrays& arrays = *array.arrays;
  MemberPosition& at = array.in_members;
  at.count += arrays.max_items != kUnbounded || at.count < arrays.min_items ||
              at.count < arrays.prefix.size();
  at.counted += counted && (arrays.max_counted != kUnbounded || at.counted < arrays.min_counted);
}

bool can_close(const Frame& container) {
  const MemberPosition& at = container.in_members;
  if (container.type == Frame::OnArray)
    return at.count >= container.arrays->min_items && at.counted >= container.arrays->min_counted;
  return at.count >= container.objects->min_properties &&
         !count_bits(needed_keys(container), container.objects->key_words());
}

}  // namespace toolrail
