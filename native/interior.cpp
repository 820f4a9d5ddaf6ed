#include "interior.hpp"

#include "vocabulary.hpp"

namespace toolrail {
namespace {

// Whether `max_length` is too far away to affect the next `more` characters.
bool has_room(const Language& language, u32 length, u32 more) {
  const u64 longest = std::max<u64>(u64(length) + more, language.min_length());
  return language.max_length() == kUnbounded || longest + language.max_overshoot() <= language.max_length();
}

// From some state, any text of these bytes stays alive for `depth` characters.
struct FreeRun {
  ByteSet bytes;
  u32 depth = 0;
};

class InteriorBuilder {
 public:
  InteriorBuilder(const Vocabulary& vocabulary, const TextSite& site)
      : vocabulary_(vocabulary), trie_(vocabulary.trie), site_(site),
        language_(*site.text.language), lexer_(site.text, site.codec) {}

  Interior build(const TokenTrie::Node& node, const TextPosition& at) {
    descend(node, at);
    return {TokenSet(inside_, vocabulary_.mask_words()), TokenTrie(std::move(exits_))};
  }

 private:
  static constexpr u32 kLevelsThatShrink = 3, kMaxLevels = 24;

  void descend(const TokenTrie::Node& node, const TextPosition& at) {
    (lexer_.wanted(at) & node.children).each([&](u8 byte) {
      TextPosition next = at;
      u32 ch;
      if (!lexer_.shift(next, byte, ch)) return;
      const TokenTrie::Node& child = trie_.child(node, byte);
      if (!child.height || takes_whole(child, next)) return add(trie_.from(child));
      add(trie_.ending_at(child));
      if (child.children.meets(site_.follow) && lexer_.can_end(next)) add_exits(child);
      descend(child, next);
    });
  }

  void add(std::span<const u32> run) {
    if (run.empty()) return;
    if (inside_.empty() || inside_.back().end() != run.begin()) return inside_.push_back(run);
    inside_.back() = {inside_.back().begin(), run.end()};
  }

  void add_exits(const TokenTrie::Node& node) {
    (node.children & site_.follow).each([&](u8 byte) {
      for (u32 token : trie_.from(trie_.child(node, byte)))
        exits_.push_back({std::string_view(vocabulary_.tokens[token]).substr(node.depth), token});
    });
  }

  bool takes_whole(const TokenTrie::Node& node, const TextPosition& at) {
    if (at.pending || node.malformed || !has_room(language_, at.length, node.height)) return false;
    if (at.length < language_.min_length() && !language_.always_stretches()) return false;
    if (at.state != last_state_) {
      const auto [entry, fresh] = runs_.try_emplace(last_state_ = at.state);
      if (fresh) entry->second = free_run(at.state);
      last_run_ = &entry->second;
    }
    return node.height <= last_run_->depth && node.below().within(last_run_->bytes);
  }

  ByteSet live_bytes(int state) const {
    const Dfa& dfa = language_.dfa();
    const auto live = [&](u32 char_class) { return dfa.by_class(state, char_class) != Dfa::kDead; };
    const ByteSet ascii = dfa[state].leads - kNonAscii;
    return std::ranges::all_of(dfa.non_ascii_classes(), live) ? ascii | kNonAscii : ascii;
  }

  // The first levels choose the bytes; later ones only limit the depth.
  FreeRun free_run(int start) const {
    const Dfa& dfa = language_.dfa();
    FreeRun run{site_.codec.plain() - (site_.follow - kNonAscii)};
    if ((site_.follow - ByteSet::of(kEndOfOutput)).meets(kNonAscii)) run.bytes = run.bytes - kNonAscii;
    std::vector<int> reached{start};
    const auto reach = [&](int state) {
      if (std::ranges::find(reached, state) == reached.end()) reached.push_back(state);
    };
    for (std::size_t level = 0; run.depth < kMaxLevels; ++run.depth) {
      const std::size_t end = reached.size();
      if (level == end) return {run.bytes, kUnbounded};
      for (std::size_t i = level; i < end; ++i) {
        const ByteSet live = live_bytes(reached[i]);
        if (run.depth >= kLevelsThatShrink && !run.bytes.within(live)) return run;
        run.bytes = run.bytes & live;
      }
      for (; level < end; ++level) {
        const int state = reached[level];
        (run.bytes - kNonAscii).each([&](u8 byte) { reach(dfa.next(state, byte)); });
        if (run.bytes.meets(kNonAscii))
          for (u32 char_class : dfa.non_ascii_classes()) reach(dfa.by_class(state, char_class));
      }
    }
    return run;
  }

  const Vocabulary& vocabulary_;
  const TokenTrie& trie_;
  const TextSite& site_;
  const Language& language_;
  const TextLexer lexer_;
  std::vector<std::span<const u32>> inside_;
  std::vector<TokenTrie::Entry> exits_;
  std::unordered_map<int, FreeRun> runs_;
  int last_state_ = Dfa::kDead;
  const FreeRun* last_run_ = nullptr;
};

}  // namespace

std::shared_ptr<const Interior> interior_of(const Vocabulary& vocabulary, const TokenTrie::Node& node,
                                            const TextSite& site, TextPosition at) {
  at.word = at.taken = nullptr;

  // Bounds that no token can reach are left out of the key, so that more positions share it.
  const Language& language = *site.text.language;
  const u32 room = has_room(language, at.length, node.height) ? kUnbounded : language.max_length() - at.length;
  u32 missing = language.min_length() - std::min(at.length, language.min_length());
  if (room == kUnbounded && language.always_stretches()) missing = std::min<u32>(missing, node.height + 1);

  Fingerprint key = language.dfa().identity();
  key.add(&node).add(at.state, site.codec.identity()).add(at.pending.packed()).add(room, missing);
  for (u64 word : site.follow.words) key.add(word);
  return vocabulary.interiors.get(key, [&] { return InteriorBuilder(vocabulary, site).build(node, at); });
}

}  // namespace toolrail
