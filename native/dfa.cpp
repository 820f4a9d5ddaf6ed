#include "dfa.hpp"

#include <stdexcept>

namespace toolrail {
namespace {

constexpr std::size_t kMaxLengthTableCells = 1 << 25;

}  // namespace

Dfa::Dfa(std::vector<u32> starts, std::vector<u32> classes,
         const std::vector<std::vector<int>>& table, const std::vector<bool>& accepting)
    : starts_(std::move(starts)), classes_(std::move(classes)), states_(table.size()) {
  if (table.empty()) throw std::invalid_argument("the automaton accepts nothing");
  class_count_ = table[0].size();
  for (std::size_t i = 0; i < starts_.size(); ++i) identity_.add(starts_[i], classes_[i]);
  for (u32 ch = 0; ch < 128; ++ch) ascii_classes_[ch] = classes_[interval_of(ch)];
  class_leads_ = describe_classes();

  table_.reserve(table.size() * class_count_);
  for (std::size_t index = 0; index < table.size(); ++index) {
    State& state = states_[index];
    state.accepting = accepting[index];
    identity_.add(state.accepting);
    for (std::size_t char_class = 0; char_class < class_count_; ++char_class) {
      const int target = table[index][char_class];
      table_.push_back(target);
      identity_.add(u32(target));
      if (target == kDead) continue;
      state.leads = state.leads | class_leads_[char_class];
      if (std::ranges::find(state.successors, target) == state.successors.end())
        state.successors.push_back(target);
    }
  }
  measure_paths();
}

// Picks each class's sample, and returns each class's lead bytes.
std::vector<ByteSet> Dfa::describe_classes() {
  std::vector<ByteSet> leads(class_count_);
  std::vector<bool> sampled(class_count_);
  const auto sample = [&](u32 ch, u32 char_class) {
    if (!sampled[char_class]) samples_.push_back(ch);
    sampled[char_class] = true;
  };
  for (char ch : kPleasantChars) sample(ch, ascii_classes_[int(ch)]);
  for (std::size_t i = 0; i < starts_.size(); ++i) {
    const CharRange chars = interval(i);
    if (chars.first >= 0xD800 && chars.last <= 0xDFFF) continue;
    sample(chars.first, classes_[i]);
    leads[classes_[i]] = leads[classes_[i]] | ByteSet::range(Codec::lead_byte(chars.first),
                                                             Codec::lead_byte(chars.last));
  }
  for (u32 char_class = 0; char_class < class_count_; ++char_class)
    if (leads[char_class].meets(kNonAscii)) non_ascii_classes_.push_back(char_class);
  return leads;
}

void Dfa::measure_paths() {
  std::vector<std::vector<int>> predecessors(size());
  std::vector<std::size_t> unresolved(size());
  std::vector<int> nearest, finite;
  for (int index = 0; index < int(size()); ++index) {
    State& state = states_[index];
    for (int target : state.successors) predecessors[target].push_back(index);
    unresolved[index] = state.successors.size();
    if (state.accepting) state.shortest = 0, nearest.push_back(index);
    if (state.successors.empty()) finite.push_back(index);
  }
  for (std::size_t i = 0; i < nearest.size(); ++i)
    for (int source : predecessors[nearest[i]])
      if (states_[source].shortest == kUnbounded) {
        states_[source].shortest = states_[nearest[i]].shortest + 1;
        nearest.push_back(source);
      }
  for (std::size_t i = 0; i < finite.size(); ++i) {
    states_[finite[i]].endless = false;
    for (int source : predecessors[finite[i]])
      if (--unresolved[source] == 0) finite.push_back(source);
  }
  all_endless_ = finite.empty();
}

Language::Language(std::shared_ptr<const Dfa> shared_dfa, u32 min_length, u32 max_length)
    : dfa_(std::move(shared_dfa)), min_(min_length), max_(max_length) {
  const Dfa& dfa = *dfa_;
  std::vector<u32> row(dfa.size());
  for (std::size_t state = 0; state < dfa.size(); ++state) row[state] = dfa[state].shortest;

  FingerprintMap<u32> rows_seen;
  for (u32 missing = 0;; ++missing) {
    Fingerprint content = Fingerprint::start();
    for (u32 overshoot : row) {
      content.add(overshoot);
      if (overshoot == kUnbounded) always_stretches_ = false;
      else max_overshoot_ = std::max(max_overshoot_, overshoot);
    }
    if (min_ == 0) return;
    if (const auto [earlier, fresh] = rows_seen.emplace(content, missing); !fresh) {
      cycle_ = earlier->second;
      return;
    }
    overshoots_.insert(overshoots_.end(), row.begin(), row.end());
    if (missing == min_) return;
    if (overshoots_.size() > kMaxLengthTableCells)
      throw std::invalid_argument("a pattern is too large to combine with its minLength");

    const u32* previous = &overshoots_[missing * dfa.size()];
    for (std::size_t state = 0; state < dfa.size(); ++state) {
      row[state] = kUnbounded;
      for (int target : dfa[state].successors) row[state] = std::min(row[state], previous[target]);
    }
  }
}

}  // namespace toolrail
