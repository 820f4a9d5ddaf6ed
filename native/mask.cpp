#include "mask.hpp"

#include <cstring>
#include <utility>

#include "program.hpp"

namespace toolrail {
namespace {

using Node = TokenTrie::Node;

// Smaller or narrower parts of the trie are quicker to walk than to look up.
constexpr u32 kMinCachedTokens = 24;
constexpr int kMinCachedBytes = 8;

constexpr u32 kMaxBytesPerChar = 12;  // An escaped surrogate pair.

bool is_wide(const Node& node, const Frame& frame, const ByteSet& wanted) {
  return frame.type == Frame::InText && frame.text->language &&
         node.end - node.own_end >= kMinCachedTokens && wanted.size() >= kMinCachedBytes;
}

// Few tokens are whitespace, but the paths to them are long. The first byte is still walked, since
// a lone space begins half the vocabulary.
bool is_deep_spacing(const Node& node, const Frame& frame) {
  return frame.type == Frame::InText && frame.text->usual_spacing && node.depth &&
         frame.in_text.length && node.height > 1;
}

TextSite site_of(const Frame& text, const Syntax& syntax) {
  return {*text.text, syntax[text.address].codec, syntax.follow(text.address)};
}

class Walker {
 public:
  Walker(const Program& program, Stepper& stepper, Budget* budget)
      : program_(program),
        vocabulary_(*program.vocabulary),
        stepper_(stepper),
        arena_(stepper.arena),
        budget_(budget) {
    runs_.clear();
  }
  ~Walker() { borrowed_.clear(); }

  Mask run(const Frame* stack) {
    walk(vocabulary_.trie, vocabulary_.trie.root(), stack);
    return decide(finish(stack), stack);
  }

  // The mask that holds at many places in a wide text, whatever the text so far. `after` is the
  // stack once it has ended.
  Mask run_for_any_text(const Frame& text, const Frame* after, bool can_end) {
    use_interior(vocabulary_.trie.root(), text);
    if (can_end) walk(vocabulary_.trie, vocabulary_.trie.root(), after);
    return finish(can_end ? after : nullptr);
  }

  Mask decide(Mask mask, const Frame* stack) {
    for (u32 token : std::exchange(mask.doubtful, {}))
      (accepts(stack, token) ? mask.confirmed : mask.removed).push_back(token);
    return mask;
  }

 private:
  // Adds the tokens that are not in the trie.
  Mask finish(const Frame* stack) {
    if (stack) {
      for (u32 token : program_.control_tokens)
        if (accepts(stack, token)) mask_.confirmed.push_back(token);
      mask_.can_finish = stepper_.can_finish(stack);
    }
    mask_.added = TokenSet(runs_, vocabulary_.mask_words());
    return std::move(mask_);
  }

  // Decides the tokens below `node`, given the stack after the bytes that lead to it.
  void walk(const TokenTrie& trie, const Node& node, const Frame* stack) {
    std::vector<Reading>& ready = stepper_.scratch.ready;
    const std::size_t base = ready.size();
    stepper_.guessed = false;
    stepper_.settle({stack}, node.children);
    if (stepper_.guessed) doubt(trie.below(node));
    else
      for (std::size_t i = base, end = ready.size(); i < end; ++i)
        branch(trie, node, *ready[i].stack);
    ready.resize(base);
  }

  void branch(const TokenTrie& trie, const Node& node, const Frame& frame) {
    const ByteSet wanted = stepper_.wanted(frame);
    if (&trie == &vocabulary_.trie &&
        (is_wide(node, frame, wanted) || (!budget_ && is_deep_spacing(node, frame))) &&
        (!budget_ || text_surely_fits(frame))) {
      use_interior(node, frame);
      return doubt_excluded(trie, node, site_of(frame, stepper_.syntax), frame.in_text,
                            mask_.doubtful);
    }
    const ByteSet bytes = wanted & node.children;
    bytes.each([&](u8 byte) { trie.prefetch(trie.child(node, byte)); });
    bytes.each([&](u8 byte) {
      const Arena::Scope scope(arena_);
      Frame& next = *arena_.copy(frame);
      if (!stepper_.shift(next, byte)) return;
      const Node& child = trie.child(node, byte);
      if (child.height && takes_any_digits(child, next)) return add(trie.from(child));
      if (child.height && budget_ && only_loops(child, next)) {
        if (fits(&next)) add(trie.from(child));
        return;
      }
      if (child.begin != child.own_end && fits(&next)) add(trie.ending_at(child));
      if (child.height) walk(trie, child, &next);
    });
  }

  bool text_surely_fits(const Frame& frame) {
    const Language& language = *frame.text->language;
    const u32 missing =
        language.min_length() - std::min(language.min_length(), frame.in_text.length);
    const bool any_letter_does = language.dfa().size() == 1 && language.dfa()[0].leads.has('a');
    const u64 chars = u64(missing) + language.max_overshoot();
    const u64 closing = chars * (any_letter_does ? 1 : kMaxBytesPerChar) + kMaxBytesPerChar;
    return !frame.in_text.tangled() && surely_fits(frame, closing);
  }

  void use_interior(const Node& node, const Frame& frame) {
    const Arena::Scope scope(arena_);
    const auto interior =
        interior_of(vocabulary_, node, site_of(frame, stepper_.syntax), frame.in_text);
    borrowed_.push_back(interior);
    if (interior->inside.dense()) mask_.shared.push_back(interior);
    else add(interior->inside.data());

    const TokenTrie& exits = interior->exits->trie;
    if (!exits.empty()) {
      if (budget_ && frame.tracks) doubt(exits.from(exits.root()));
      else walk(exits, exits.root(), stepper_.leave(frame, /*text_unknown=*/true));
    }
  }

  bool takes_any_digits(const Node& node, const Frame& frame) {
    return frame.type == Frame::InNumber && node.below().within(kDigits) &&
           NumberLexer(*frame.numbers, frame.taken)
               .takes_any_digits(frame.in_number, node.height) &&
           (!budget_ || surely_fits(frame, kMaxNumberBytes));
  }

  // Whether every token below leaves the text in the same state, and so with the same completion.
  bool only_loops(const Node& node, const Frame& frame) {
    if (frame.type != Frame::InText || !frame.text->language || node.non_ascii_below) return false;
    const TextPosition& at = frame.in_text;
    const Language& language = *frame.text->language;
    if (at.pending || at.tangled() || at.length < language.min_length()) return false;
    if (!language.feasible(at.state, at.length + node.height)) return false;
    const ByteSet below = node.below();
    if (!below.within(stepper_.syntax[frame.address].codec.plain() -
                      stepper_.syntax.follow(frame.address)))
      return false;
    bool loops = true;
    below.each([&](u8 byte) { loops &= language.dfa().next(at.state, byte) == at.state; });
    if (!loops || !frame.tracks || budget_->planner.exhausted()) return loops;
    return !budget_->planner.depends_on_taken(&frame);
  }

  // Whether the budget holds however the lexeme goes on, if it can close within `closing` bytes.
  bool surely_fits(const Frame& lexeme, u64 closing) {
    if (!vocabulary_.spells_bytewise || closing >= budget_->limit) return false;
    if (budget_->planner.exhausted()) return false;
    const Frame* rest = stepper_.leave(lexeme, /*text_unknown=*/true);
    u64 need = closing + budget_->planner.need(rest);
    // The text may take a word that the completion counted on, and so lengthen it a little.
    if (lexeme.tracks && budget_->planner.depends_on_taken(rest)) need = 2 * need + 32;
    if (need > budget_->limit) return false;
    budget_->peak = std::max(budget_->peak, u32(need));
    return true;
  }

  bool fits(const Frame* stack) {
    if (!budget_) return true;
    const u32 need =
        budget_->planner.exhausted() ? Planner::kImpossible : budget_->planner.need(stack);
    budget_->peak = std::max(budget_->peak, need);
    return need <= budget_->limit;
  }

  bool accepts(const Frame* stack, u32 token) {
    const Arena::Scope scope(arena_);
    std::vector<Reading> after;
    stepper_.consume({stack}, vocabulary_.tokens[token], !vocabulary_.is_text[token], after);
    return std::ranges::any_of(after, [&](const Reading& reading) { return fits(reading.stack); });
  }

  void add(std::span<const u32> tokens) { runs_.push_back(tokens); }
  void doubt(std::span<const u32> tokens) {
    mask_.doubtful.insert(mask_.doubtful.end(), tokens.begin(), tokens.end());
  }

  template <class Item>
  static std::vector<Item>& reused() {
    thread_local std::vector<Item> items;
    return items;
  }

  const Program& program_;
  const Vocabulary& vocabulary_;
  Stepper& stepper_;
  Arena& arena_;
  Budget* budget_;
  Mask mask_;
  std::vector<std::span<const u32>>& runs_ = reused<std::span<const u32>>();
  // `runs_` point into these.
  std::vector<std::shared_ptr<const Interior>>& borrowed_ =
      reused<std::shared_ptr<const Interior>>();
};

void add_set(const TokenSet& set, u32* mask, std::size_t words) {
  if (set.dense()) return merge(mask, set.data().data(), words);
  for (u32 token : set.data()) allow(mask, token);
}

}  // namespace

void Mask::write(u32* mask, std::size_t words) const {
  const TokenSet& first = shared.empty() ? added : shared[0]->inside;
  if (first.dense()) std::memcpy(mask, first.data().data(), words * sizeof(u32));
  else std::memset(mask, 0, words * sizeof(u32));
  for (std::size_t i = 1; i < shared.size(); ++i) add_set(shared[i]->inside, mask, words);
  if (&first != &added || !added.dense()) add_set(added, mask, words);
  for (u32 token : confirmed) allow(mask, token);
  for (u32 token : removed) forbid(mask, token);
}

void Mask::add_to(u32* mask, std::size_t words) const {
  if (removed.empty()) {
    for (const auto& interior : shared) add_set(interior->inside, mask, words);
    for (u32 token : confirmed) allow(mask, token);
    return add_set(added, mask, words);
  }
  std::vector<u32> own(words);
  write(own.data(), words);
  merge(mask, own.data(), words);
}

std::shared_ptr<const Mask> mask_of(const Program& program, Stepper& stepper, const Frame* stack) {
  const Arena::Scope scope(stepper.arena);
  const TokenTrie& trie = program.vocabulary->trie;
  const auto walker = [&] { return Walker(program, stepper, nullptr); };
  if (!is_wide(trie.root(), *stack, stepper.wanted(*stack)))
    return program.masks.get(stack->sealed_as, [&] { return walker().run(stack); });

  // Each token of a key or of a bounded string makes a new stack, but seldom a new mask.
  const TextSite site = site_of(*stack, stepper.syntax);
  const Frame* after = stepper.leave(*stack, /*text_unknown=*/true);
  const Fingerprint rest = fingerprint(after, stepper.arena);
  const bool can_end = stepper.can_end(*stack);
  const auto common = program.masks.get(
      interior_key(trie.root(), site, stack->in_text).add(rest.low).add(rest.high).add(can_end),
      [&] { return walker().run_for_any_text(*stack, after, can_end); });
  std::vector<u32> doubtful = common->doubtful;
  doubt_excluded(trie, trie.root(), site, stack->in_text, doubtful);
  if (doubtful.empty()) return common;
  return program.masks.get(stack->sealed_as, [&] {
    Mask mask = *common;
    mask.doubtful = std::move(doubtful);
    return walker().decide(std::move(mask), stack);
  });
}

Mask mask_within(Budget& budget, const Program& program, Stepper& stepper, const Frame* stack) {
  const Arena::Scope scope(stepper.arena);
  return Walker(program, stepper, &budget).run(stack);
}

}  // namespace toolrail
