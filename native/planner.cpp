#include "planner.hpp"

#include <ranges>

#include "program.hpp"

namespace toolrail {
namespace {

constexpr std::size_t kMemoryBytes = 32 << 20, kBytesPerEntry = 64;

// A tiny vocabulary may not spell the completion well or at all, but is cheap to search.
constexpr std::size_t kAlwaysSearched = 64, kSearchedIfStuck = 4096, kMaxSearchSteps = 20000;

}  // namespace

Planner::Cursor Planner::Cursor::after(u32 bytes) const {
  Cursor cursor{plan, offset + bytes};
  while (cursor.plan && cursor.offset >= cursor.plan->choices.size())
    cursor = {cursor.plan->tail.plan,
              cursor.plan->tail.offset + cursor.offset - u32(cursor.plan->choices.size())};
  return cursor;
}

u32 Planner::Cursor::tokens() const { return plan ? plan->choices[offset].tokens : 0; }

Planner::Planner(const Program& program, Stepper& stepper)
    : program_(program), stepper_(stepper), memory_(program.plans), lock_(memory_.mutex) {
  const std::size_t entries =
      memory_.completions.size() + memory_.searches.size() + memory_.peaks.size();
  if (memory_.bytes + entries * kBytesPerEntry <= kMemoryBytes) return;
  memory_.completions = {};
  memory_.searches = {};
  memory_.peaks = {};
  memory_.plans.clear();
  memory_.bytes = 0;
}

Planner::Cursor Planner::best(const Frame* stack) {
  const Cursor known = completion(stack);
  const std::size_t size = program_.vocabulary->tokens.size();
  if (size > (known.tokens() < kImpossible ? kAlwaysSearched : kSearchedIfStuck)) return known;
  const Fingerprint key = fingerprint(stack, stepper_.arena);
  if (const auto hit = memory_.searches.find(key); hit != memory_.searches.end())
    return hit->second;
  return memory_.searches[key] = search(stack, known);
}

Planner::Cursor Planner::completion(const Frame* stack) {
  // Every token gives an extra key a different text, but nearly all of them finish alike.
  const bool blind = stack->type == Frame::InText && stack->written && !stack->in_text.tangled();
  const auto lookup = [&](const Fingerprint& key) {
    if (const auto hit = memory_.completions.find(key); hit != memory_.completions.end())
      return hit->second;
    return memory_.completions[key] = simulate(stack);
  };
  if (blind) {
    const Cursor shared = lookup(ending_fingerprint(stack, stepper_.arena, true));
    if (fresh_below(shared) <= stack->written->length) return shared;
  }
  return lookup(ending_fingerprint(stack, stepper_.arena));
}

Planner::Cursor Planner::simulate(const Frame* stack) {
  const Arena::Scope scope(stepper_.arena);
  std::vector<std::pair<Fingerprint, u32>> passed;
  Cursor tail;
  Completion head = complete(stepper_, stack, [&](const Frame* reached, std::size_t offset) {
    const Fingerprint key = ending_fingerprint(reached, stepper_.arena);
    const auto hit = memory_.completions.find(key);
    if (hit == memory_.completions.end()) return passed.emplace_back(key, offset), false;
    return tail = hit->second, true;
  });
  if (head.too_long) passed.clear();
  else if (head.fresh_below) simulated_bytes_ += head.text.size();
  const Cursor start = store(std::move(head), tail);
  for (const auto& [key, offset] : passed) memory_.completions.emplace(key, start.after(offset));
  return start;
}

// Breadth first over tokens, for an ending shorter than `known`.
Planner::Cursor Planner::search(const Frame* stack, Cursor known) {
  struct Visit {
    const Frame* stack;
    u32 previous, token, depth;
  };
  const Arena::Scope scope(stepper_.arena);
  const Vocabulary& vocabulary = *program_.vocabulary;
  std::vector<Visit> visits{{stack, 0, 0, 0}};
  FingerprintSet seen;
  std::vector<Reading> after;
  for (u32 index = 0; index < visits.size() && index * vocabulary.tokens.size() < kMaxSearchSteps;
       ++index) {
    const Visit visit = visits[index];
    if (visit.depth >= known.tokens()) break;
    if (stepper_.can_finish(visit.stack)) {
      Completion found;
      for (u32 at = index; at; at = visits[at].previous) {
        const std::string& bytes = vocabulary.tokens[visits[at].token];
        found.text.insert(0, bytes);
        found.is_markup.insert(found.is_markup.begin(), bytes.size(),
                               !vocabulary.is_text[visits[at].token]);
      }
      return store(std::move(found), {});
    }
    for (u32 token = 0; token < vocabulary.tokens.size(); ++token) {
      if (!vocabulary.is_text[token] && !program_.is_control(token)) continue;
      after.clear();
      stepper_.consume({visit.stack}, vocabulary.tokens[token], !vocabulary.is_text[token], after);
      for (const Reading& reading : after)
        if (seen.insert(fingerprint(reading.stack, stepper_.arena)))
          visits.push_back({reading.stack, index, token, visit.depth + 1});
    }
  }
  return known;
}

Planner::Cursor Planner::store(Completion head, Cursor tail) {
  if (head.too_long) {
    memory_.plans.push_back({{.text = std::string(1, char(kEndOfOutput)), .is_markup = {false}},
                             {},
                             {{kImpossible, 0}}});
    return {&memory_.plans.back()};
  }
  if (head.text.empty()) return tail;
  head.fresh_below = std::max(head.fresh_below, fresh_below(tail));
  Plan& plan = memory_.plans.emplace_back(Plan{std::move(head), tail});
  plan.choices.resize(plan.head.text.size());
  for (u32 offset = u32(plan.choices.size()); offset--;)
    plan.choices[offset] = choose({&plan, offset});
  memory_.bytes += sizeof(Plan) + plan.choices.size() * (sizeof(Plan::Choice) + 2);
  return {&plan};
}

// The best first token from a place whose later places are already solved.
Planner::Plan::Choice Planner::choose(Cursor from) const {
  const Vocabulary& vocabulary = *program_.vocabulary;
  const auto byte_at = [](Cursor cursor) { return u8(cursor.plan->head.text[cursor.offset]); };
  Plan::Choice best{kImpossible, 0};
  const auto consider = [&](u32 token, Cursor rest) {
    if (rest.tokens() < best.tokens) best = {rest.tokens() + 1, token};
  };

  const TokenTrie::Node* node = &vocabulary.trie.root();
  for (Cursor at = from; at.plan && node->children.has(byte_at(at));) {
    node = &vocabulary.trie.child(*node, byte_at(at));
    at = at.after(1);
    for (u32 token : vocabulary.trie.ending_at(*node))
      if (!program_.is_end(token)) consider(token, at);
  }
  for (u32 token : program_.control_tokens) {
    Cursor at = from;
    const auto matches = [&](char byte) {
      if (!at.plan || byte_at(at) != u8(byte) || !at.plan->head.is_markup[at.offset]) return false;
      return at = at.after(1), true;
    };
    if (std::ranges::all_of(vocabulary.tokens[token], matches)) consider(token, at);
  }
  return best;
}

std::shared_ptr<Witness> Planner::witness(const Frame* stack) {
  std::vector<const Plan::Choice*> unlinked;
  std::shared_ptr<Witness> rest;
  for (Cursor at = best(stack); at.plan && !rest;) {
    const Plan::Choice& choice = at.plan->choices[at.offset];
    rest = choice.witness;
    if (!rest) unlinked.push_back(&choice);
    at = at.after(program_.vocabulary->tokens[choice.token].size());
  }
  for (const Plan::Choice* choice : std::views::reverse(unlinked))
    rest = choice->witness =
        std::make_shared<Witness>(choice->token, choice->tokens, std::move(rest));
  return rest;
}

}  // namespace toolrail
