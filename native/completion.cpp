#include "completion.hpp"

#include <stdexcept>
#include <tuple>

namespace toolrail {
namespace {

constexpr u64 kClosed = ~0ull;
constexpr u32 kLongText = 32;

u32 cheapest(const Shape& shape, u32 kinds) {
  kinds &= shape.kinds;
  u32 cost = kinds & (kNull | kTrue) ? 4 : kinds & kFalse ? 5 : kUnbounded;
  if (kinds & kNumber) cost = std::min(cost, shape.numbers[0].cost);
  if (kinds & kString) cost = std::min(cost, shape.strings[0].cost);
  if (kinds & kArray) cost = std::min(cost, shape.arrays[0].cost);
  if (kinds & kObject) cost = std::min(cost, shape.objects[0].cost);
  return cost;
}

class Completer {
 public:
  explicit Completer(Stepper& stepper) : stepper_(stepper), syntax_(stepper.syntax) {}

  Completion run(const Frame* frame, const std::function<bool(const Frame*, std::size_t)>& known) {
    if (frame->type >= Frame::InText) frame = finish_lexeme(*frame);
    result_.fresh_below = 0;  // What a lexeme has already begun is no fresh choice.
    while (frame && !result_.too_long && !known(frame, result_.text.size()))
      frame = frame->type >= Frame::InText ? finish_lexeme(*frame) : finish_part(frame);
    return std::move(result_);
  }

 private:
  // Keys that are needed come first. The value's cost outranks the key's, or a short key could
  // lead into a recursive shape for ever.
  using Rank = std::tuple<bool, u32, std::size_t>;

  // Runs to the next Return, and gives the stack there; null at the end of the output.
  const Frame* finish_part(const Frame* frame) {
    for (u32 address = frame->address; !result_.too_long;) {
      const Instruction& instruction = syntax_[address];
      switch (instruction.op) {
        case Op::Finish: return nullptr;
        case Op::Return: return stepper_.leave(*frame);
        case Op::Split:
          address = price(*frame, instruction.next) <= price(*frame, instruction.operand)
                        ? instruction.next
                        : instruction.operand;
          continue;
        case Op::Byte: append(std::string(1, char(instruction.operand)), true); break;
        case Op::Literal: frame = stepper_.with_literal(frame, instruction.operand); break;
        case Op::Mark:
        case Op::Has:
        case Op::More:
        case Op::Done: break;
        case Op::Text:
          if (syntax_.text(instruction.operand).language->remaining(0, 0) == 0) break;
          [[fallthrough]];
        default:
          frame = cheapest_child(stepper_.moved(frame, address));
          if (is_long(*frame)) return frame;
          if (frame->type >= Frame::InText) frame = finish_lexeme(*frame);
          else if (frame->type == Frame::OnShape)
            result_.too_long |= frame->shape->cost > Completion::kMaxBytes;
          address = frame->address;
          continue;
      }
      address = instruction.next;
    }
    return nullptr;
  }

  // The high half is the cost of the value that this way begins; the low half is its markup.
  u64 price(const Frame& frame, u32 address) {
    const Instruction& instruction = syntax_[address];
    switch (instruction.op) {
      case Op::Split:
        return std::min(price(frame, instruction.next), price(frame, instruction.operand));
      case Op::Mark: return price(frame, instruction.next);
      case Op::More:
      case Op::Done: return stepper_.passes(frame, instruction) ? instruction.distance : kClosed;
      case Op::Has:
      case Op::Literal:
        if (!stepper_.passes(frame, instruction)) return kClosed;
        return u64(cheapest(*frame.shape, instruction.operand)) << 32 | instruction.distance;
      default: return instruction.distance;
    }
  }

  const Frame* cheapest_child(const Frame* frame) {
    children_.clear();
    stepper_.enter(frame, children_);
    if (children_.empty())
      throw std::logic_error("a shape has no member that this format can write");
    const Op op = syntax_[frame->address].op;
    if (children_.size() > 1 && op == Op::Key)
      return *std::ranges::min_element(children_, {},
                                       [&](const Frame* key) { return rank_key(*key); });
    if (children_.size() > 1 && op == Op::Value &&
        frame->in_members.counted >= frame->arrays->min_counted)
      return *std::ranges::min_element(children_, {},
                                       [](const Frame* item) { return item->shape->cost; });
    return children_[0];
  }

  Rank rank_key(const Frame& key) const {
    if (!key.text->language) return best_word(key).first;
    return {true, key.parent->objects->values[key.text->member]->cost, key.text->cost};
  }

  std::pair<Rank, u32> best_word(const Frame& frame) const {
    const TextLexer lexer = stepper_.text_lexer(frame);
    const bool is_key = syntax_[frame.address].op == Op::Key;
    std::pair<Rank, u32> best{{true, kUnbounded, kUnbounded}, 0};
    for (u32 word = frame.in_text.word->first_word; word < frame.in_text.word->end_word; ++word) {
      if (!lexer.reaches(frame.in_text, word)) continue;
      const std::size_t length = (*frame.text->words)[word].size();
      if (is_key && is_needed(*frame.parent, word)) return {{false, 0, length}, word};
      const u32 value_cost = is_key ? frame.parent->objects->values[word]->cost : 0;
      best = std::min(best, {{true, value_cost, length}, word});
    }
    return best;
  }

  // A long text is written a character at a time, so that it can join a known completion.
  static bool is_long(const Frame& frame) {
    return frame.type == Frame::InText && frame.text->language && !frame.tracks &&
           frame.text->language->remaining(frame.in_text.state, frame.in_text.length) > kLongText;
  }

  const Frame* finish_lexeme(const Frame& lexeme) {
    const bool stops_early = is_long(lexeme);
    std::string text;
    if (lexeme.type == Frame::InNumber) {
      text = NumberLexer(*lexeme.numbers, lexeme.taken).completion(lexeme.in_number);
    } else if (!lexeme.text->language) {
      text = stepper_.text_lexer(lexeme).rest_of_word(lexeme.in_text, best_word(lexeme).second);
    } else if (lexeme.text->language->remaining(lexeme.in_text.state, lexeme.in_text.length) <=
               Completion::kMaxBytes) {
      text = stepper_.text_lexer(lexeme).completion(lexeme.in_text, stops_early);
    } else {
      result_.too_long = true;
      return lexeme.parent;
    }
    append(text, false);
    if (lexeme.tracks) result_.fresh_below = std::max<u32>(result_.fresh_below, text.size() + 1);
    Frame finished = lexeme;
    for (char byte : text) stepper_.shift(finished, byte);
    return stops_early ? stepper_.arena.copy(finished) : stepper_.leave(finished);
  }

  void append(const std::string& text, bool is_markup) {
    result_.text += text;
    result_.is_markup.resize(result_.text.size(), is_markup);
    result_.too_long |= result_.text.size() > Completion::kMaxBytes;
  }

  Stepper& stepper_;
  const Syntax& syntax_;
  Completion result_;
  std::vector<const Frame*> children_;
};

}  // namespace

Completion complete(Stepper& stepper, const Frame* stack,
                    const std::function<bool(const Frame*, std::size_t)>& known) {
  return Completer(stepper).run(stack, known);
}

}  // namespace toolrail
