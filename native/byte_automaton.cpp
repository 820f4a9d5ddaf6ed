#include "byte_automaton.hpp"

#include <utility>

namespace toolrail {
namespace {

// How many states may be explored for each one that may remain after minimising.
constexpr u32 kExplorationFactor = 4;

// The nondeterministic automaton whose nodes are single stacks, explored on demand.
class StackGraph {
 public:
  struct Node {
    const Frame* stack;
    bool accepting = false, expanded = false;
    std::vector<Arc> arcs;
  };

  StackGraph(const Program& program, const Limits& limits)
      : program_(program), stepper_(program.stepper()), narrower_(limits, stepper_) {
    const Arena::Scope scope(stepper_.arena);
    Frame* root = stepper_.arena.copy(Frame(nullptr, Frame::OnObject, program.syntax->start()));
    root->objects = &program.turn;
    root->in_members = {program.turn.initial_keys.data()};
    intern(*root);
  }

  const Node& operator[](u32 index) {
    Node& node = nodes_[index];
    if (!std::exchange(node.expanded, true)) expand(node);
    return node;
  }
  std::size_t size() const { return nodes_.size(); }
  u32 reasons() const { return narrower_.reasons(); }

 private:
  u32 intern(const Frame& stack) {
    const auto [entry, fresh] = ids_.try_emplace(narrower_.key(stack), u32(nodes_.size()));
    if (fresh) nodes_.push_back({seal(&stack, stepper_.arena, storage_)});
    return entry->second;
  }

  void expand(Node& node) {
    const Arena::Scope scope(stepper_.arena);
    const auto reach = [&](u32 symbol, const Frame& reached) {
      const Frame& stack = *narrower_.loosened(reached);
      if (narrower_.admits(stack)) node.arcs.push_back({symbol, intern(stack)});
    };
    // Leaving out the bytes that no token holds keeps many small vocabularies exact.
    const Vocabulary& vocabulary = *program_.vocabulary;
    const ByteSet alphabet = vocabulary.trie.root().below();
    std::vector<Reading>& shared = stepper_.scratch.ready;
    const std::size_t base = shared.size();
    stepper_.settle({node.stack}, alphabet);
    std::vector<Reading> readings(shared.begin() + base, shared.end());
    shared.resize(base);
    for (const Reading& reading : readings) {
      const Frame* ready = narrower_.ordered(reading.stack);
      (stepper_.wanted(*ready) & alphabet).each([&](u8 byte) {
        const Arena::Scope byte_scope(stepper_.arena);
        Frame* next = stepper_.arena.copy(*ready);
        if (narrower_.shift(*next, byte)) reach(byte, *next);
      });
    }
    for (u32 index = 0; index < program_.control_tokens.size(); ++index) {
      readings.clear();
      stepper_.consume({node.stack}, vocabulary.tokens[program_.control_tokens[index]], true,
                       readings);
      for (const Reading& reading : readings) reach(256 + index, *reading.stack);
    }
    node.accepting = stepper_.can_finish(node.stack);
  }

  const Program& program_;
  Stepper stepper_;
  Narrower narrower_;
  InlineArena<1 << 14> storage_;
  FingerprintMap<u32> ids_;
  std::deque<Node> nodes_;
};

// The subset construction. Sampling needs it: an ambiguous output would be counted twice.
std::optional<ByteAutomaton> determinised(StackGraph& graph, std::size_t max_states) {
  ByteAutomaton result;
  std::vector<std::vector<u32>> sets{{0}};
  FingerprintMap<u32> ids{{Fingerprint::start().add(u64(0)), 0}};
  std::vector<Arc> moves;
  std::vector<u32> targets;
  for (u32 state = 0; state < sets.size(); ++state) {
    if (std::max(sets.size(), graph.size()) > max_states || sets[state].size() > kMaxStacks)
      return std::nullopt;
    moves.clear();
    bool accepting = false;
    for (const u32 member : sets[state]) {
      const StackGraph::Node& node = graph[member];
      accepting |= node.accepting;
      moves.insert(moves.end(), node.arcs.begin(), node.arcs.end());
    }
    std::ranges::sort(moves);
    moves.erase(std::unique(moves.begin(), moves.end()), moves.end());
    result.accepting.push_back(accepting);
    std::vector<Arc>& arcs = result.arcs.emplace_back();
    for (auto move = moves.begin(); move != moves.end();) {
      const u32 symbol = move->symbol;
      Fingerprint key = Fingerprint::start();
      for (targets.clear(); move != moves.end() && move->symbol == symbol; ++move)
        key.add(u64(targets.emplace_back(move->target)));
      const auto [entry, fresh] = ids.try_emplace(key, u32(sets.size()));
      if (fresh) sets.push_back(targets);
      arcs.push_back({symbol, entry->second});
    }
  }
  result.reasons = graph.reasons();
  return result;
}

// Moore's algorithm, on layers of equal distance, nearest to the end first. So a difference travels
// up a whole chain in one round, instead of one link.
ByteAutomaton minimised(ByteAutomaton automaton) {
  const std::vector<u32> distance = automaton.distances();
  ByteAutomaton result{.reasons = automaton.reasons};
  if (distance[0] == kUnbounded) return result;
  for (auto& arcs : automaton.arcs)
    std::erase_if(arcs, [&](Arc arc) { return distance[arc.target] == kUnbounded; });

  std::vector<std::vector<u32>> layers;
  for (u32 state = 0; state < automaton.size(); ++state) {
    if (distance[state] == kUnbounded) continue;
    if (distance[state] >= layers.size()) layers.resize(distance[state] + 1);
    layers[distance[state]].push_back(state);
  }
  std::vector<u32> blocks(automaton.size()), refined;  // Numbered within each layer.
  for (std::size_t before = kUnbounded, count = 0; std::exchange(before, count) != count;) {
    count = 0;
    for (const std::vector<u32>& layer : layers) {
      FingerprintMap<u32> ids;
      refined.clear();
      for (const u32 state : layer) {
        Fingerprint key = Fingerprint::start().add(u64(blocks[state]));
        for (const Arc arc : automaton.arcs[state])
          key.add(u64(arc.symbol) << 32 | distance[arc.target]).add(u64(blocks[arc.target]));
        refined.push_back(ids.try_emplace(key, u32(ids.size())).first->second);
      }
      for (u32 index = 0; index < layer.size(); ++index) blocks[layer[index]] = refined[index];
      count += ids.size();
    }
  }

  std::vector<u32> members;
  FingerprintMap<u32> numbers;
  for (u32 state = 0; state < automaton.size(); ++state) {
    if (distance[state] == kUnbounded) continue;
    const Fingerprint key = Fingerprint::start().add(distance[state], blocks[state]);
    const auto [entry, fresh] = numbers.try_emplace(key, u32(members.size()));
    if (fresh) members.push_back(state);
    blocks[state] = entry->second;
  }
  for (const u32 state : members) {
    result.accepting.push_back(automaton.accepting[state]);
    for (Arc& arc : result.arcs.emplace_back(std::move(automaton.arcs[state])))
      arc.target = blocks[arc.target];
  }
  return result;
}

}  // namespace

std::vector<u32> ByteAutomaton::distances() const {
  std::vector<std::vector<u32>> sources(size());
  std::vector<u32> distance(size(), kUnbounded), queue;
  for (u32 state = 0; state < size(); ++state) {
    if (accepting[state]) distance[state] = 0, queue.push_back(state);
    for (const Arc arc : arcs[state])
      if (auto& known = sources[arc.target]; known.empty() || known.back() != state)
        known.push_back(state);
  }
  for (std::size_t next = 0; next < queue.size(); ++next)
    for (const u32 source : sources[queue[next]])
      if (distance[source] == kUnbounded)
        distance[source] = distance[queue[next]] + 1, queue.push_back(source);
  return distance;
}

std::optional<ByteAutomaton> byte_automaton(const Program& program, const Limits& limits,
                                            u32 max_states) {
  StackGraph graph(program, limits);
  auto automaton = determinised(graph, std::size_t(max_states) * kExplorationFactor);
  if (automaton) automaton = minimised(std::move(*automaton));
  if (automaton && automaton->size() > max_states) automaton.reset();
  return automaton;
}

}  // namespace toolrail
