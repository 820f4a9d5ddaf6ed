// A stack of frames is one reading of the output so far. Frames are immutable and share parents.
#pragma once

#include "fingerprint.hpp"
#include "shapes.hpp"

namespace toolrail {

struct MemberPosition {
  const u64* keys;  // A bitset of the named keys written, then one of those still needed.
  u32 count;        // Stops growing once no bound can tell the difference.
  u32 counted;      // Items that counted for `contains`.
  u32 member;       // Between a key and its value: which one.
};

// The characters of a string that must not repeat, last first.
struct Written {
  const Written* previous;
  u64 digest;
  u32 ch, length;
};

struct Frame {
  enum Type : u8 { OnShape, OnArray, OnObject, InText, InNumber };

  const Frame* parent;
  union {
    const Shape* shape;
    const Arrays* arrays;
    const Objects* objects;
    const Text* text;
    const Numbers* numbers;
  };
  const Taken* taken;
  const Written* written;
  u32 address;  // The next instruction; for a lexeme, the one that began it.
  u16 forks;    // How many alternatives this reading is one of, within the current token.
  Type type;
  bool tracks;  // Adds its value to the parent's `taken` when it ends.
  union {
    MemberPosition in_members;
    TextPosition in_text;
    NumberPosition in_number;
  };
  // Valid only outside the scratch arena: its fingerprint, and what the frames below add to its
  // ending.
  Fingerprint sealed_as, ending_below;

  Frame(const Frame* parent, Type type, u32 address)
      : parent(parent),
        shape(nullptr),
        taken(nullptr),
        written(nullptr),
        address(address),
        forks(parent ? parent->forks : 1),
        type(type),
        tracks(false),
        in_text{},
        sealed_as{},
        ending_below{} {}
};

// Equal fingerprints mean equal futures. `scratch` holds the frames that are not sealed yet.
Fingerprint fingerprint(const Frame* frame, const Arena& scratch);

// Equal for stacks that have the same shortest ending: it leaves out the keys and items taken by
// containers that need no more. If `blind`, it also leaves out what the top frame has written.
Fingerprint ending_fingerprint(const Frame* frame, const Arena& scratch, bool blind = false);

// Moves what a stack has in `scratch` into `storage`.
const Frame* seal(const Frame* frame, const Arena& scratch, Arena& storage);

}  // namespace toolrail
