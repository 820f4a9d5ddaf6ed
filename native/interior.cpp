#include "interior.hpp"

#include "vocabulary.hpp"

namespace toolrail {
namespace {

// With less room than this, most tokens are too long, and it is quicker to start from none.
constexpr u32 kMinRoomToTrim = 6;

constexpr ByteSet kLetters = ByteSet::range('a', 'z') | ByteSet::range('A', 'Z');

// Whether `max_length` is too far away to affect the next `more` characters.
bool has_room(const Language& language, u32 length, u32 more) {
  const u64 longest = std::max<u64>(u64(length) + more, language.min_length());
  return language.max_length() == kUnbounded ||
         longest + language.max_overshoot() <= language.max_length();
}

u32 room_within_reach(const Language& language, u32 length, u32 reach) {
  return has_room(language, length, reach) ? kUnbounded : language.max_length() - length;
}

// From some state, any text of these bytes stays alive for `depth` characters.
struct FreeRun {
  ByteSet bytes;
  u32 depth = 0;
};

class InteriorBuilder {
 public:
  InteriorBuilder(const Vocabulary& vocabulary, const TextSite& site)
      : vocabulary_(vocabulary),
        trie_(vocabulary.trie),
        site_(site),
        language_(*site.text.language),
        lexer_(site.text, site.codec) {}

  Interior build(const TokenTrie::Node& node, const TextPosition& at) {
    descend(node, at);
    return {inside_set(node), shared(std::move(exits_))};
  }

  // Where every character leads back to the same state, only a token's length matters.
  void trim_by_count(const TextPosition& at, TokenSet& inside) const {
    const u32 room = language_.max_length() - at.length;
    for (const Vocabulary::Length& length : vocabulary_.longest_first) {
      if (length.bytes <= room) break;
      if (length.chars ? length.chars > room : !after(at, vocabulary_.tokens[length.token]))
        inside.remove({&length.token, 1});
    }
  }

  // Those that the length bounds leave.
  std::shared_ptr<const Exits> trim(std::shared_ptr<const Exits> exits, const TokenTrie::Node& node,
                                    const TextPosition& at) const {
    if (at.length >= language_.min_length() && has_room(language_, at.length, exits->latest))
      return exits;
    std::vector<TokenTrie::Entry> kept;
    std::ranges::copy_if(
        exits->entries, std::back_inserter(kept), [&](const TokenTrie::Entry& exit) {
          const std::string_view token = vocabulary_.tokens[exit.token];
          const auto end =
              after(at, token.substr(node.depth, token.size() - exit.bytes.size() - node.depth));
          return end && lexer_.can_end(*end);
        });
    return kept.size() == exits->entries.size() ? exits : shared(std::move(kept));
  }

  // Removes the tokens that `max_length` rules out. Only the few long ones need a look.
  void trim(const TokenTrie::Node& node, const TextPosition& at, TokenSet& inside) {
    node.children.each([&](u8 byte) {
      const TokenTrie::Node& child = trie_.child(node, byte);
      if (has_room(language_, at.length, child.height + 1)) return;
      TextPosition next = at;
      u32 ch;
      if (lexer_.shift(next, byte, ch)) trim(child, next, inside);
      else inside.remove(trie_.from(child));
    });
  }

 private:
  static constexpr u32 kLevelsThatShrink = 3, kMaxLevels = 20, kMinTokensForNewRun = 64;

  // When most of the vocabulary is inside, it is quicker to take out the gaps between the runs.
  TokenSet inside_set(const TokenTrie::Node& node) const {
    const std::span<const u32> all = trie_.from(trie_.root());
    std::size_t count = 0;
    for (const auto run : inside_) count += run.size();
    if (node.depth || 2 * count < all.size() || !vocabulary_.all_text.dense())
      return TokenSet(inside_, vocabulary_.mask_words());
    TokenSet set = vocabulary_.all_text;
    auto gap = all.begin();
    for (const auto run : inside_) set.remove({gap, run.begin()}), gap = run.end();
    set.remove({gap, all.end()});
    return set;
  }

  // Many states have the same exits, and their trie is the larger part of an interior.
  std::shared_ptr<const Exits> shared(std::vector<TokenTrie::Entry> entries) const {
    Fingerprint key = Fingerprint::start();
    for (const TokenTrie::Entry& entry : entries) key.add(entry.token, u32(entry.bytes.size()));
    return vocabulary_.exits.get(key, [&] {
      Exits exits(std::move(entries));
      for (const TokenTrie::Entry& entry : exits.entries)
        exits.latest = std::max<u32>(exits.latest,
                                     vocabulary_.tokens[entry.token].size() - entry.bytes.size());
      return exits;
    });
  }

  std::optional<TextPosition> after(TextPosition at, std::string_view bytes) const {
    u32 ch;
    for (char byte : bytes)
      if (!lexer_.shift(at, byte, ch)) return std::nullopt;
    return at;
  }

  void descend(const TokenTrie::Node& node, const TextPosition& at) {
    const ByteSet bytes = lexer_.wanted(at) & node.children;
    bytes.each([&](u8 byte) { trie_.prefetch(trie_.child(node, byte)); });
    bytes.each([&](u8 byte) {
      const TokenTrie::Node& child = trie_.child(node, byte);
      if (byte >= 0xC0 && takes_whole(child, at, ByteSet::of(byte))) return add(trie_.from(child));
      TextPosition next = at;
      u32 ch;
      if (!lexer_.shift(next, byte, ch)) return;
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

  // `at` is at the node, or else before its `lead` byte.
  bool takes_whole(const TokenTrie::Node& node, const TextPosition& at, const ByteSet& lead = {}) {
    if (at.pending || node.malformed ||
        !has_room(language_, at.length, node.height + !lead.empty()))
      return false;
    if (at.length < language_.min_length() && !language_.always_stretches()) return false;
    if (at.state != last_state_) {
      if (node.end - node.begin < kMinTokensForNewRun && !runs_.contains(at.state)) return false;
      const auto [entry, fresh] = runs_.try_emplace(last_state_ = at.state);
      if (fresh) entry->second = {free_run(at.state, ByteSet::all()), free_run(at.state, kLetters)};
      last_runs_ = &entry->second;
    }
    return std::ranges::any_of(*last_runs_, [&](const FreeRun& run) {
      return u32(node.height + !lead.empty()) <= run.depth &&
             (node.below() | lead).within(run.bytes);
    });
  }

  // A lead byte counts only if every character that it begins is live.
  ByteSet live_bytes(int state) const {
    const Dfa& dfa = language_.dfa();
    ByteSet live = dfa[state].leads | ByteSet::range(0x80, 0xBF);
    for (u32 char_class : dfa.non_ascii_classes())
      if (dfa.by_class(state, char_class) == Dfa::kDead)
        live = live - (dfa.leads_of(char_class) & kNonAscii);
    return live;
  }

  // The first levels choose the bytes; later ones only limit the depth.
  FreeRun free_run(int start, const ByteSet& candidates) const {
    const Dfa& dfa = language_.dfa();
    FreeRun run{(site_.codec.plain() & candidates) - (site_.follow - kNonAscii)};
    if ((site_.follow - ByteSet::of(kEndOfOutput)).meets(kNonAscii))
      run.bytes = run.bytes - kNonAscii;
    std::vector<int> reached{start};
    std::vector<bool> is_reached(dfa.size());
    is_reached[start] = true;
    const auto reach = [&](int state) {
      if (!is_reached[state]) is_reached[state] = true, reached.push_back(state);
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
        for (u32 char_class : dfa.non_ascii_classes())
          if (dfa.leads_of(char_class).meets(run.bytes & kNonAscii))
            reach(dfa.by_class(state, char_class));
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
  // Most subtrees are all letters, and a byte such as a URI's "%" would spoil one run for them.
  std::unordered_map<int, std::array<FreeRun, 2>> runs_;
  int last_state_ = Dfa::kDead;
  const std::array<FreeRun, 2>* last_runs_ = nullptr;
};

}  // namespace

// Bounds that no token can reach are left out, so that more positions share a key.
Fingerprint interior_key(const TokenTrie::Node& node, const TextSite& site,
                         const TextPosition& at) {
  const Language& language = *site.text.language;
  const u32 room = room_within_reach(language, at.length, node.height);
  u32 missing = language.min_length() - std::min(at.length, language.min_length());
  if (room == kUnbounded && language.always_stretches())
    missing = std::min<u32>(missing, node.height + 1);

  Fingerprint key = language.dfa().identity();
  key.add(&node).add(at.state, site.codec.identity()).add(at.pending.packed()).add(room, missing);
  key.add(site.text.escapes_anything);
  for (u64 word : site.follow.words) key.add(word);
  return key;
}

std::shared_ptr<const Interior> interior_of(const Vocabulary& vocabulary,
                                            const TokenTrie::Node& node, const TextSite& site,
                                            TextPosition at) {
  at.word = at.taken = nullptr;
  return vocabulary.interiors.get(interior_key(node, site, at), [&] {
    const Language& language = *site.text.language;
    const u32 room = room_within_reach(language, at.length, node.height);
    InteriorBuilder builder(vocabulary, site);
    const bool counts = node.depth == 0 && !at.pending &&
                        language.dfa()[at.state].successors == std::vector{at.state};
    const bool is_short = at.length < language.min_length();
    if (counts ? room != kUnbounded || is_short : room != kUnbounded && room >= kMinRoomToTrim) {
      const Text looser{.language = language.loosened(counts ? 0 : language.min_length()),
                        .escapes_anything = site.text.escapes_anything};
      Interior trimmed = *interior_of(vocabulary, node, {looser, site.codec, site.follow}, at);
      if (trimmed.inside.dense()) {
        counts ? builder.trim_by_count(at, trimmed.inside) : builder.trim(node, at, trimmed.inside);
        trimmed.exits = builder.trim(trimmed.exits, node, at);
        return trimmed;
      }
    }
    return builder.build(node, at);
  });
}

void doubt_excluded(const TokenTrie& trie, const TokenTrie::Node& node, const TextSite& site,
                    const TextPosition& at, std::vector<u32>& doubtful) {
  if (!at.tangled()) return;
  const Language& language = *site.text.language;
  const bool inexhaustible = language.dfa().all_endless() && language.max_length() == kUnbounded;
  const ByteSet exits = site.follow - ByteSet::of(kEndOfOutput);
  const auto doubt = [&](const TokenTrie::Node& from) {
    std::ranges::copy(trie.from(from), std::back_inserter(doubtful));
  };
  const TextLexer lexer(site.text, site.codec);
  const ByteSet onward = at.pending
                             ? Codec::next_bytes(at.pending)
                             : site.codec.first_bytes(leads_of(at.word) | leads_of(at.taken));
  (onward & node.children).each([&](u8 byte) {
    const TokenTrie::Node& child = trie.child(node, byte);
    if (inexhaustible && !child.below().meets(exits)) return;
    TextPosition next = at;
    u32 ch;
    if (!lexer.shift(next, byte, ch)) return doubt(child);
    if (next.tangled() && !next.pending && !lexer.can_end(next))
      (child.children & exits).each([&](u8 exit) { doubt(trie.child(child, exit)); });
    doubt_excluded(trie, child, site, next, doubtful);
  });
}

}  // namespace toolrail
