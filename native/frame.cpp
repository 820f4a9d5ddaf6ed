#include "frame.hpp"

namespace toolrail {
namespace {

enum Omit { kNothing, kWritten, kTaken };

Fingerprint extend(Fingerprint hash, const Frame& frame, Omit omit = kNothing) {
  hash.add(frame.shape).add(frame.address, frame.type | frame.tracks << 8);
  if (frame.taken && omit != kTaken) hash.add(frame.taken->digest + frame.taken->unknown);
  if (frame.written && omit != kWritten) hash.add(frame.written->digest);
  switch (frame.type) {
    case Frame::OnShape: break;
    case Frame::OnObject:
      for (std::size_t i = 0; i < frame.objects->key_words(); ++i)
        hash.add(frame.in_members.keys[i]);
      return hash.add(frame.in_members.count, frame.in_members.member);
    case Frame::OnArray: return hash.add(frame.in_members.count, frame.in_members.counted);
    case Frame::InText: {
      const TextPosition& at = frame.in_text;
      return hash.add(at.word).add(u32(at.state), at.length).add(at.pending.packed());
    }
    case Frame::InNumber: {
      const NumberPosition& at = frame.in_number;
      hash.add(u64(at.digits)).add(u32(at.digits >> 64), at.exponent << 8 | at.phase);
      return hash.add(at.whole_count << 16 | at.fraction_count << 8 | at.exponent_count,
                      at.negative << 1 | at.negative_exponent);
    }
  }
  return hash;
}

// Whether the frame is in a member of a container that could close without inventing another.
bool is_in_last_member(const Frame& frame) {
  const Frame& parent = *frame.parent;
  const bool is_key = frame.type == Frame::InText && (frame.tracks || !frame.text->language);
  if (frame.type != Frame::OnShape && !is_key) return false;
  if (parent.type == Frame::OnArray) return parent.in_members.count >= parent.arrays->min_items;
  return parent.type == Frame::OnObject &&
         parent.in_members.count >= parent.objects->min_properties;
}

Fingerprint ending_below(const Frame& frame, const Arena& scratch) {
  if (!frame.parent) return Fingerprint::start();
  const Frame& parent = *frame.parent;
  const Fingerprint below =
      scratch.owns(&parent) ? ending_below(parent, scratch) : parent.ending_below;
  return extend(below, parent, is_in_last_member(frame) ? kTaken : kNothing);
}

const Written* relocate(const Written* written, const Arena& from, Arena& to) {
  const Written* result = written;
  for (const Written** link = &result; from.owns(*link);) {
    Written* copy = to.copy(**link);
    *link = copy;
    link = &copy->previous;
  }
  return result;
}

// Where the text's position among the taken words is, after those have moved.
const Letters* retrace(const Taken* taken, const Written* written) {
  std::u32string reversed;
  for (; written; written = written->previous) reversed.push_back(written->ch);
  const Letters* node = &taken->root;
  for (auto ch = reversed.rbegin(); ch != reversed.rend(); ++ch) node = follow(node, *ch);
  return node;
}

}  // namespace

Fingerprint fingerprint(const Frame* frame, const Arena& scratch) {
  if (!frame) return Fingerprint::start();
  if (!scratch.owns(frame)) return frame->sealed_as;
  return extend(fingerprint(frame->parent, scratch), *frame);
}

Fingerprint ending_fingerprint(const Frame* frame, const Arena& scratch, bool blind) {
  return extend(ending_below(*frame, scratch), *frame, blind ? kWritten : kNothing).add(blind);
}

const Frame* seal(const Frame* frame, const Arena& scratch, Arena& storage) {
  if (!scratch.owns(frame)) return frame;
  Frame* copy = storage.copy(*frame);
  copy->parent = seal(frame->parent, scratch, storage);
  const bool inherited = frame->parent && frame->taken == frame->parent->taken;
  copy->taken = inherited ? copy->parent->taken : relocate(frame->taken, scratch, storage);
  copy->written = relocate(frame->written, scratch, storage);
  copy->forks = 1;

  if (frame->type == Frame::OnObject && scratch.owns(frame->in_members.keys))
    copy->in_members.keys = storage.copy(frame->in_members.keys, 2 * frame->objects->key_words());
  if (frame->type == Frame::InText) {
    TextPosition& at = copy->in_text;
    if (scratch.owns(at.open_words))
      at.open_words = storage.copy(at.open_words, frame->parent->objects->key_words());
    if (scratch.owns(at.taken)) at.taken = retrace(copy->taken, copy->written);
  }
  copy->sealed_as = extend(fingerprint(copy->parent, scratch), *copy);
  copy->ending_below = ending_below(*copy, scratch);
  return copy;
}

}  // namespace toolrail
