#include "token_automaton.hpp"

#include <map>

namespace toolrail {
namespace {

// Walks a trie of tokens and the automaton together.
class Walker {
 public:
  Walker(const Program& program, const ByteAutomaton& bytes)
      : program_(program), bytes_(bytes), leads_(bytes.size()) {
    for (u32 state = 0; state < bytes.size(); ++state)
      for (const Arc arc : bytes.arcs[state])
        if (arc.symbol < 256) leads_[state].add(u8(arc.symbol));
  }

  // Calls `visit(token, target)` for each token that leads on from `state`, end tokens aside.
  template <class Visit>
  void each_token(const TokenTrie& trie, u32 state, Visit&& visit) const {
    descend(trie, trie.root(), state, visit);
    for (const Arc arc : std::span(bytes_.arcs[state]).subspan(leads_[state].size()))
      visit(program_.control_tokens[arc.symbol - 256], arc.target);
  }

 private:
  template <class Visit>
  void descend(const TokenTrie& trie, const TokenTrie::Node& node, u32 state, Visit& visit) const {
    (node.children & leads_[state]).each([&](u8 byte) {
      const TokenTrie::Node& child = trie.child(node, byte);
      const u32 target = bytes_.arcs[state][leads_[state].rank(byte)].target;
      for (const u32 token : trie.ending_at(child)) visit(token, target);
      if (child.height) descend(trie, child, target, visit);
    });
  }

  const Program& program_;
  const ByteAutomaton& bytes_;
  std::vector<ByteSet> leads_;
};

struct Survey {
  ByteAutomaton graph;  // Over the same states; its arcs only say where tokens can lead.
  std::vector<Fingerprint> behaviour;  // Equal for tokens that act alike in every state.
};

Survey survey(const Program& program, const ByteAutomaton& bytes, const Walker& walker) {
  Survey result{{.arcs = std::vector<std::vector<Arc>>(bytes.size()),
                 .accepting = std::vector<bool>(bytes.size())},
                std::vector(program.vocabulary->tokens.size(), Fingerprint::start())};
  std::vector<u32> queue{0}, last_source(bytes.size(), kUnbounded);
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const u32 state = queue[next];
    result.graph.accepting[state] = bytes.accepting[state];
    walker.each_token(program.vocabulary->trie, state, [&](u32 token, u32 target) {
      result.behaviour[token].add(state, target);
      if (last_source[target] == state) return;
      if (last_source[target] == kUnbounded && target) queue.push_back(target);
      last_source[target] = state;
      result.graph.arcs[state].push_back({0, target});
    });
  }
  for (const u32 token : program.end_tokens)
    result.behaviour[token] = Fingerprint::start().add(~0ull);
  return result;
}

// Numbers the classes, and returns a trie with one text token of each.
TokenTrie classify(const Vocabulary& vocabulary, const std::vector<Fingerprint>& behaviour,
                   std::vector<u32>& class_of) {
  FingerprintMap<u32> ids;
  std::vector<TokenTrie::Entry> members;
  std::vector<bool> has_member(behaviour.size());
  for (u32 token = 0; token < behaviour.size(); ++token) {
    const u32 id =
        class_of.emplace_back(ids.try_emplace(behaviour[token], u32(ids.size())).first->second);
    if (!vocabulary.is_text[token] || has_member[id]) continue;
    has_member[id] = true;
    members.push_back({vocabulary.tokens[token], token});
  }
  return TokenTrie(std::move(members));
}

class EdgeWriter {
 public:
  explicit EdgeWriter(TokenAutomaton& automaton) : out_(automaton) {}

  void add(u32 source, u32 target, std::vector<u32> classes) {
    std::ranges::sort(classes);
    classes.erase(std::unique(classes.begin(), classes.end()), classes.end());
    Fingerprint key = Fingerprint::start();
    for (const u32 id : classes) key.add(u64(id));
    const auto [label, fresh] = labels_.try_emplace(key, u32(labels_.size()));
    if (fresh) {
      out_.label_classes.insert(out_.label_classes.end(), classes.begin(), classes.end());
      out_.label_starts.push_back(u32(out_.label_classes.size()));
    }
    out_.sources.push_back(source);
    out_.targets.push_back(target);
    out_.labels.push_back(label->second);
  }

 private:
  TokenAutomaton& out_;
  FingerprintMap<u32> labels_;
};

}  // namespace

TokenAutomaton token_automaton(const Program& program, const ByteAutomaton& bytes) {
  TokenAutomaton result;
  if (!bytes.size()) return result;
  const Walker walker(program, bytes);
  const auto [graph, behaviour] = survey(program, bytes, walker);
  const std::vector<u32> distance = graph.distances();
  if (distance[0] == kUnbounded) return result;

  std::vector<u32> number(bytes.size(), kUnbounded);
  for (u32 state = 0; state < bytes.size(); ++state) {
    if (distance[state] == kUnbounded) continue;
    number[state] = u32(result.distance.size());
    result.distance.push_back(distance[state] + 1);
  }
  const u32 ended = u32(result.distance.size());
  result.distance.push_back(0);

  const TokenTrie members = classify(*program.vocabulary, behaviour, result.class_of);
  const u32 end_class = result.class_of[program.end_tokens.at(0)];
  EdgeWriter edges(result);
  for (u32 state = 0; state < bytes.size(); ++state) {
    if (number[state] == kUnbounded) continue;
    std::map<u32, std::vector<u32>> by_target;
    walker.each_token(members, state, [&](u32 token, u32 target) {
      if (number[target] != kUnbounded) by_target[number[target]].push_back(result.class_of[token]);
    });
    if (bytes.accepting[state]) by_target[ended] = {end_class};
    for (auto& [target, classes] : by_target) edges.add(number[state], target, std::move(classes));
  }
  edges.add(ended, ended, {end_class});
  return result;
}

}  // namespace toolrail
