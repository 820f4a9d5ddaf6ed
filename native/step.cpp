#include "step.hpp"

namespace toolrail {
namespace {

std::u32string literal_word(u32 kind) { return std::u32string(1, kTakenLiteral + kind); }

std::u32string_view spelled(const Written* written, Arena& arena) {
  const u32 length = written ? written->length : 0;
  char32_t* chars = arena.allocate<char32_t>(length);
  for (; written; written = written->previous) chars[written->length - 1] = written->ch;
  return {chars, length};
}

void drop_repeats(std::vector<Reading>& readings, const Arena& arena) {
  if (readings.size() < 2) return;
  FingerprintSet seen;
  std::erase_if(readings, [&](const Reading& reading) {
    return !seen.insert(fingerprint(reading.stack, arena));
  });
}

}  // namespace

Scratch& Scratch::local() {
  thread_local const auto scratch = std::make_unique<Scratch>();
  return *scratch;
}

bool Stepper::offers(const Text& text, const Taken* taken) {
  const auto& language = text.language;
  if (language && language->dfa()[0].endless && language->max_length() == kUnbounded) return true;
  guessed |= taken && taken->unknown;
  return TextLexer(text, Codec()).viable(TextLexer::start(text, taken));
}

bool Stepper::offers(const Shape& shape, u32 kinds, const Taken* taken) {
  kinds &= shape.kinds;
  if (!taken || !kinds) return kinds;
  for (u32 literal : {kNull, kTrue, kFalse})
    if (kinds & literal && !is_taken(taken, literal_word(literal))) return true;
  const auto fresh_text = [&](const Text& text) { return offers(text, taken); };
  const auto fresh_number = [&](const Numbers& numbers) {
    return NumberLexer(numbers, taken).viable({});
  };
  return (kinds & kString && std::ranges::any_of(shape.strings, fresh_text)) ||
         (kinds & kNumber && std::ranges::any_of(shape.numbers, fresh_number));
}

bool Stepper::has_more(const Frame& container) {
  if (container.type == Frame::OnArray) {
    const OpenItems items = open_items(container);
    return items.counted || (items.plain && offers(*items.plain, kAllKinds, container.taken));
  }
  const OpenKeys keys = open_keys(container, arena);
  const auto fresh = [&](const Text& text) { return offers(text, container.taken); };
  return keys.named || (keys.extras && std::ranges::any_of(container.objects->extras, fresh));
}

bool Stepper::passes(const Frame& frame, const Instruction& guard) {
  if (guard.op == Op::More) return has_more(frame);
  if (guard.op == Op::Done) return can_close(frame);
  return offers(*frame.shape, guard.operand, frame.taken);
}

const Frame* Stepper::moved(const Frame* frame, u32 address) {
  if (frame->address == address) return frame;
  Frame* copy = arena.copy(*frame);
  copy->address = address;
  return copy;
}

const Frame* Stepper::with_literal(const Frame* frame, u32 kind) {
  if (!frame->tracks) return frame;
  Frame* copy = arena.copy(*frame);
  copy->taken = with_word(frame->taken, literal_word(kind), arena);
  return copy;
}

// Visits each frame that the instruction at `address` can push, the cheapest first.
template <class Visit>
void Stepper::each_child(const Frame* frame, u32 address, Visit&& visit) {
  const Instruction& instruction = syntax[address];
  Frame* parent = arena.copy(*frame);
  parent->address = instruction.next;

  const auto push = [&](Frame::Type type, u32 start, bool tracks) {
    Frame* child = arena.copy(Frame(parent, type, start));
    child->tracks = tracks;
    child->taken = tracks ? parent->taken : nullptr;
    return child;
  };
  const auto push_text = [&](const Text& text, bool tracks, const u64* open_words) {
    Frame* child = push(Frame::InText, address, tracks);
    guessed |= child->taken && child->taken->unknown;
    child->text = &text;
    child->in_text = TextLexer::start(text, child->taken, open_words);
    if (!tracks || text_lexer(*child).viable(child->in_text)) visit(child);
  };
  const auto push_value = [&](const Shape* shape, bool tracks) {
    Frame* child = push(Frame::OnShape, instruction.operand, tracks);
    child->shape = shape;
    visit(child);
  };
  const auto push_containers = [&](const auto& alternatives, Frame::Type type, auto&& prepare) {
    const std::size_t kept = std::min<std::size_t>(alternatives.size(), kMaxStacks / parent->forks);
    for (std::size_t i = 0; i < kept; ++i) {
      Frame* child = push(type, instruction.operand, false);
      child->forks *= kept;
      child->in_members = {};
      prepare(*child, alternatives[i]);
      visit(child);
    }
  };

  switch (instruction.op) {
    case Op::Text: return push_text(syntax.text(instruction.operand), false, nullptr);
    case Op::Answer: return push_value(answer_, false);
    case Op::String:
      for (const Text& text : frame->shape->strings) push_text(text, frame->tracks, nullptr);
      return;
    case Op::Number:
      for (const Numbers& numbers : frame->shape->numbers) {
        Frame* child = push(Frame::InNumber, address, frame->tracks);
        child->numbers = &numbers;
        child->in_number = {};
        if (!child->taken || NumberLexer(numbers, child->taken).viable({})) visit(child);
      }
      return;
    case Op::Array:
      return push_containers(frame->shape->arrays, Frame::OnArray,
                             [](Frame& child, const Arrays& arrays) { child.arrays = &arrays; });
    case Op::Object:
      return push_containers(frame->shape->objects, Frame::OnObject,
                             [](Frame& child, const Objects& objects) {
                               child.objects = &objects;
                               child.in_members.keys = objects.initial_keys.data();
                             });
    case Op::Key: {
      const OpenKeys keys = open_keys(*frame, arena);
      if (keys.named) push_text(frame->objects->names, false, keys.named);
      if (keys.extras)
        for (const Text& text : frame->objects->extras)
          push_text(text, !frame->objects->repeatable, nullptr);
      return;
    }
    default: break;
  }
  if (frame->type == Frame::OnObject) {
    parent->in_members.member = 0;
    return push_value(frame->objects->values[frame->in_members.member], false);
  }
  const OpenItems items = open_items(*frame);
  for (const bool counted : {true, false}) {
    const Shape* item = counted ? items.counted : items.plain;
    if (!item) continue;
    parent = arena.copy(*parent);
    parent->in_members = frame->in_members;
    add_item(*parent, counted);
    push_value(item, frame->arrays->unique);
  }
}

void Stepper::enter(const Frame* frame, std::vector<const Frame*>& children) {
  each_child(frame, frame->address, [&](const Frame* child) { children.push_back(child); });
}

// The parent, told what the frame wrote.
const Frame* Stepper::leave(const Frame& frame, bool text_unknown) {
  const bool is_key = frame.type == Frame::InText && syntax[frame.address].op == Op::Key;
  if (!frame.tracks && !is_key) return frame.parent;
  Frame* parent = arena.copy(*frame.parent);
  if (is_key)
    add_key(*parent, frame.text->language ? frame.text->member : frame.in_text.word->first_word,
            arena);
  if (!frame.tracks) return parent;

  if (frame.type == Frame::OnShape) {
    parent->taken = frame.taken;
  } else if (frame.type == Frame::InNumber) {
    parent->taken = with_word(frame.taken, NumberLexer::identity(frame.in_number), arena);
  } else if (text_unknown) {
    Taken* taken = arena.copy(frame.taken ? *frame.taken : Taken{});
    taken->unknown = true;
    parent->taken = taken;
  } else {
    parent->taken = with_word(frame.taken, spelled(frame.written, arena), arena);
  }
  return parent;
}

bool Stepper::can_end(const Frame& lexeme) const {
  if (lexeme.type == Frame::InText) return text_lexer(lexeme).can_end(lexeme.in_text);
  return NumberLexer(*lexeme.numbers, lexeme.taken).can_end(lexeme.in_number);
}

void Stepper::settle(Reading reading, const ByteSet& wanted) {
  const Frame& frame = *reading.stack;
  if (frame.type < Frame::InText) return run(&frame, frame.address, reading.marks, wanted);

  bool may_go_on = true, may_leave = true;
  if (usual_spacing && frame.type == Frame::InText && frame.text->usual_spacing) {
    may_go_on = frame.in_text.length < frame.text->usual_spacing->size();
    may_leave = !may_go_on;
  }
  // Leaving comes first, so that markup wins over text that merely looks like it.
  if (may_leave && syntax.follow(frame.address).meets(wanted) && can_end(frame)) {
    const Frame* parent = leave(frame);
    run(parent, parent->address, reading.marks, wanted);
  }
  if (may_go_on) scratch.ready.push_back(reading);
}

// `address` runs ahead of the frame's own, which spares a copy of the frame at each instruction.
void Stepper::run(const Frame* frame, u32 address, const MarkTrail* marks, const ByteSet& wanted) {
  for (;;) {
    const Instruction& instruction = syntax[address];
    if (!instruction.first.meets(wanted)) return;
    switch (instruction.op) {
      case Op::Byte:
      case Op::Finish: return scratch.ready.push_back({moved(frame, address), marks});
      case Op::Split:
        run(frame, instruction.next, marks, wanted);
        address = instruction.operand;
        continue;
      case Op::Return:
        frame = leave(*frame);
        address = frame->address;
        continue;
      case Op::Mark:
        if (records_marks) marks = arena.copy(MarkTrail{marks, position, instruction.operand});
        break;
      case Op::Literal:
        if (!passes(*frame, instruction)) return;
        frame = with_literal(frame, instruction.operand);
        break;
      case Op::Has:
      case Op::More:
      case Op::Done:
        if (!passes(*frame, instruction)) return;
        break;
      case Op::Text: {
        // Most whitespace is empty: step over it without pushing a frame.
        const Language& language = *syntax.text(instruction.operand).language;
        const Dfa::State& start = language.dfa()[0];
        if (start.accepting && !language.min_length() && !start.leads.meets(wanted)) break;
        [[fallthrough]];
      }
      default:
        return each_child(frame, address,
                          [&](const Frame* child) { settle({child, marks}, wanted); });
    }
    address = instruction.next;
  }
}

ByteSet Stepper::wanted(const Frame& frame) const {
  if (frame.type == Frame::InNumber)
    return NumberLexer(*frame.numbers, frame.taken).wanted(frame.in_number);
  if (frame.type != Frame::InText) return syntax[frame.address].first;
  if (usual_spacing && frame.text->usual_spacing)
    return ByteSet::of((*frame.text->usual_spacing)[frame.in_text.length]);
  return text_lexer(frame).wanted(frame.in_text);
}

bool Stepper::shift(Frame& frame, u8 byte) {
  if (frame.type == Frame::InNumber)
    return NumberLexer(*frame.numbers, frame.taken).shift(frame.in_number, byte);
  if (frame.type != Frame::InText) {
    const Instruction& instruction = syntax[frame.address];
    frame.address = instruction.next;
    return instruction.op == Op::Byte && instruction.operand == byte;
  }
  u32 ch;
  if (!text_lexer(frame).shift(frame.in_text, byte, ch)) return false;
  if (frame.tracks && ch != kNoChar) {
    const Written before = frame.written ? *frame.written : Written{nullptr, kHashSeed, 0, 0};
    const u64 digest = Fingerprint{before.digest, before.length}.add(ch).high;
    frame.written = arena.copy(Written{frame.written, digest, ch, before.length + 1});
  }
  return true;
}

void Stepper::consume(Reading reading, std::string_view bytes, bool is_control,
                      std::vector<Reading>& out) {
  thread_local std::vector<Reading> current;
  current.assign(1, reading);
  const u64 start = position;
  const std::size_t base = scratch.ready.size();
  for (std::size_t i = 0; i < bytes.size() && !current.empty(); ++i, ++position) {
    const ByteSet wanted = ByteSet::of(u8(bytes[i]));
    for (const Reading& each : current) settle(each, wanted);
    current.clear();
    for (std::size_t index = base; index < scratch.ready.size(); ++index) {
      const Reading ready = scratch.ready[index];
      if (is_control && ready.stack->type >= Frame::InText) continue;
      Frame next = *ready.stack;
      if (shift(next, bytes[i])) current.push_back({arena.copy(next), ready.marks});
    }
    scratch.ready.resize(base);
    drop_repeats(current, arena);
  }
  position = start;
  out.insert(out.end(), current.begin(), current.end());
}

std::vector<Reading> Stepper::endings(Reading reading) {
  const std::size_t base = scratch.ready.size();
  settle(reading, ByteSet::of(kEndOfOutput));
  std::vector<Reading> result;
  for (std::size_t index = base; index < scratch.ready.size(); ++index)
    if (syntax[scratch.ready[index].stack->address].op == Op::Finish)
      result.push_back(scratch.ready[index]);
  scratch.ready.resize(base);
  return result;
}

bool Stepper::can_finish(const Frame* stack) {
  const Arena::Scope scope(arena);
  return !endings({stack}).empty();
}

}  // namespace toolrail
