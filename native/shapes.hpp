// The native copy of schema/shapes.py. Shapes say which values are allowed, not how to write them.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "number.hpp"
#include "text.hpp"

namespace toolrail {

struct Shape;

struct Arrays {
  std::vector<const Shape*> prefix;
  const Shape* rest = nullptr;
  const Shape* counted = nullptr;
  u32 min_items = 0, max_items = kUnbounded, min_counted = 0, max_counted = kUnbounded;
  bool unique = false;
  u32 cost = 0;
};

// Also a turn, whose keys are tool names and may repeat. Named keys are numbered in sorted order.
struct Objects {
  Text names;
  std::vector<Text> extras;
  std::vector<const Shape*> values;  // Of the named keys (null if forbidden), then of the extras.
  std::vector<u64> permitted;        // One bit for each named key.
  std::vector<u64> initial_keys;     // See MemberPosition::keys.
  std::vector<std::vector<u32>> implies;  // Empty if no key implies another.
  std::vector<u32> declared;              // The permitted keys, in the schema's order.
  std::vector<u32> order;                 // Empty if keys may come in any order.
  u32 min_properties = 0, max_properties = kUnbounded, extra_capacity = kUnbounded;
  bool repeatable = false;
  u32 cost = 0;

  std::size_t key_words() const { return permitted.size(); }
};

// Bits, so that one syntax guard can ask for several.
enum Kind : u32 {
  kNull = 1,
  kTrue = 2,
  kFalse = 4,
  kNumber = 8,
  kString = 16,
  kArray = 32,
  kObject = 64
};
inline constexpr u32 kAllKinds = 127;

// Each list is in order of cost.
struct Shape {
  u32 kinds = 0;
  std::vector<Numbers> numbers;
  std::vector<Text> strings;
  std::vector<Arrays> arrays;
  std::vector<Objects> objects;
  u32 cost = 0;
};

// Owns one schema's shapes, the root first. Every program that offers the tool shares it.
struct ShapeGraph {
  std::deque<Shape> shapes;
  std::deque<WordList> word_lists;

  const Shape* root() const { return &shapes.front(); }
};

}  // namespace toolrail
