// Which key or item may come next in an object or array, so that it can always still be closed.
#pragma once

#include "frame.hpp"

namespace toolrail {

struct OpenKeys {
  const u64* named;  // Null if none is open.
  bool extras;
};

OpenKeys open_keys(const Frame& object, Arena& arena);
bool is_needed(const Frame& object, u32 member);
void add_key(Frame& object, u32 member, Arena& arena);

struct OpenItems {
  const Shape* plain;
  const Shape* counted;
};

OpenItems open_items(const Frame& array);
void add_item(Frame& array, bool counted);

bool can_close(const Frame& container);

}  // namespace toolrail
