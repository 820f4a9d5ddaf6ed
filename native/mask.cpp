#include "mask.hpp"

#include <cstring>

#include "program.hpp"

namespace toolrail {
namespace {

using Node = TokenTrie::Node;

// Smaller or narrower parts of the trie are quicker to walk than to look up.
constexpr u32 kMinCachedTokens = 24;
constexpr int kMinCachedBytes = 8;

constexpr u32 kMaxBytesPerChar = 12;  // An escaped surrogate pair.

class Walker {
 public:
  Walker(const Program& program, Stepper& stepper, Budget* budget)
      : program_(program), vocabulary_(*program.vocabulary), stepper_(stepper),
        arena_(stepper.arena), budget_(budget) {
    runs_.clear();
  }

  Mask run(const Frame* stack) {
    walk(vocabulary_.trie, vocabulary_.trie.root(), stack);
    std::vector<u32> confirmed;
    for (u32 token : doubtful_) (accepts(stack, token) ? confirmed : mask_.removed).push_back(token);
    for (u32 token : program_.control_tokens)
      if (accepts(stack, token)) confirmed.push_back(token);
    add(confirmed);
    mask_.added = TokenSet(runs_, vocabulary_.mask_words());
    mask_.can_finish = stepper_.can_finish(stack);
    return std::move(mask_);
  }

 private:
  // Decides the tokens below `node`, given the stack after the bytes that lead to it.
  void walk(const TokenTrie& trie, const Node& node, const Frame* stack) {
    std::vector<Reading>& ready = stepper_.scratch.ready;
    const std::size_t base = ready.size();
    stepper_.guessed = false;
    stepper_.settle({stack}, node.children);
    if (stepper_.guessed) doubt(trie.below(node));
    else for (std::size_t i = base, end = ready.size(); i < end; ++i) branch(trie, node, *ready[i].stack);
    ready.resize(base);
  }

  void branch(const TokenTrie& trie, const Node& node, const Frame& frame) {
    const ByteSet wanted = stepper_.wanted(frame);
    if (&trie == &vocabulary_.trie && is_wide(node, frame, wanted)) return use_interior(node, frame);
    (wanted & node.children).each([&](u8 byte) {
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

  bool is_wide(const Node& node, const Frame& frame, const ByteSet& wanted) {
    if (frame.type != Frame::InText || !frame.text->language) return false;
    if (node.end - node.own_end < kMinCachedTokens || wanted.size() < kMinCachedBytes) return false;
    if (!budget_) return true;
    const Language& language = *frame.text->language;
    const u32 missing = language.min_length() - std::min(language.min_length(), frame.in_text.length);
    const u64 closing = (u64(missing) + language.max_overshoot() + 1) * kMaxBytesPerChar;
    return !frame.in_text.tangled() && surely_fits(frame, closing);
  }

  void use_interior(const Node& node, const Frame& frame) {
    const Arena::Scope scope(arena_);
    const TextSite site{*frame.text, stepper_.syntax[frame.address].codec, stepper_.syntax.follow(frame.address)};
    const auto interior = interior_of(vocabulary_, node, site, frame.in_text);
    borrowed_.push_back(interior);
    if (interior->inside.dense()) mask_.shared.push_back(interior);
    else add(interior->inside.data());

    const TokenTrie& exits = interior->exits;
    if (!exits.empty()) {
      if (budget_ && frame.tracks) doubt(exits.from(exits.root()));
      else walk(exits, exits.root(), stepper_.leave(frame, /*text_unknown=*/true));
    }
    if (frame.in_text.tangled()) doubt_excluded(node, site, frame.in_text);
  }

  // The interior ignores excluded words. It can be wrong only for tokens that follow one of them.
  void doubt_excluded(const Node& node, const TextSite& site, const TextPosition& at) {
    const Language& language = *site.text.language;
    const bool inexhaustible = language.dfa().all_endless() && language.max_length() == kUnbounded;
    if (inexhaustible && !node.below().meets(site.follow - kNonAscii) &&
        !(site.follow - ByteSet::of(kEndOfOutput)).meets(kNonAscii))
      return;
    const TokenTrie& trie = vocabulary_.trie;
    const TextLexer lexer(site.text, site.codec);
    const ByteSet onward =
        at.pending ? Codec::next_bytes(at.pending) : site.codec.first_bytes(leads_of(at.word) | leads_of(at.taken));
    (onward & node.children).each([&](u8 byte) {
      const Node& child = trie.child(node, byte);
      TextPosition next = at;
      u32 ch;
      if (!lexer.shift(next, byte, ch)) return doubt(trie.from(child));
      if (!next.tangled()) return;
      if (!next.pending && !lexer.can_end(next))
        (child.children & site.follow).each([&](u8 exit) { doubt(trie.from(trie.child(child, exit))); });
      doubt_excluded(child, site, next);
    });
  }

  bool takes_any_digits(const Node& node, const Frame& frame) {
    return frame.type == Frame::InNumber && node.below().within(kDigits) &&
           NumberLexer(*frame.numbers, frame.taken).takes_any_digits(frame.in_number, node.height) &&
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
    if (!below.within(stepper_.syntax[frame.address].codec.plain() - stepper_.syntax.follow(frame.address)))
      return false;
    bool loops = true;
    below.each([&](u8 byte) { loops &= language.dfa().next(at.state, byte) == at.state; });
    return loops && !(frame.tracks && budget_->planner.depends_on_taken(&frame));
  }

  // Whether the budget holds however the lexeme goes on, if it can close within `closing` bytes.
  bool surely_fits(const Frame& lexeme, u64 closing) {
    if (!vocabulary_.spells_bytewise || closing >= budget_->limit) return false;
    const Frame* rest = stepper_.leave(lexeme, /*text_unknown=*/true);
    const u64 need = closing + budget_->planner.need(rest);
    if (need > budget_->limit || (lexeme.tracks && budget_->planner.depends_on_taken(rest))) return false;
    budget_->peak = std::max(budget_->peak, u32(need));
    return true;
  }

  bool fits(const Frame* stack) {
    if (!budget_) return true;
    const u32 need = budget_->planner.exhausted() ? Planner::kImpossible : budget_->planner.need(stack);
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
  void doubt(std::span<const u32> tokens) { doubtful_.insert(doubtful_.end(), tokens.begin(), tokens.end()); }

  static std::vector<std::span<const u32>>& reusable_runs() {
    thread_local std::vector<std::span<const u32>> runs;
    return runs;
  }

  const Program& program_;
  const Vocabulary& vocabulary_;
  Stepper& stepper_;
  Arena& arena_;
  Budget* budget_;
  Mask mask_;
  std::vector<std::span<const u32>>& runs_ = reusable_runs();
  std::vector<std::shared_ptr<const Interior>> borrowed_;  // `runs_` point into these.
  std::vector<u32> doubtful_;                              // To be stepped through one by one.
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
  for (u32 token : removed) forbid(mask, token);
}

void Mask::add_to(u32* mask, std::size_t words) const {
  if (removed.empty()) {
    for (const auto& interior : shared) add_set(interior->inside, mask, words);
    return add_set(added, mask, words);
  }
  std::vector<u32> own(words);
  write(own.data(), words);
  merge(mask, own.data(), words);
}

Mask compute_mask(const Program& program, Stepper& stepper, const Frame* stack, Budget* budget) {
  const Arena::Scope scope(stepper.arena);
  return Walker(program, stepper, budget).run(stack);
}

}  // namespace toolrail
