#include "matcher.hpp"

#include <utility>

namespace toolrail {
namespace {

constexpr std::size_t kMaxForcedBytes = 256, kFeedBytes = 256;

}  // namespace

// A long history would overflow the call stack if each link destroyed the next.
Configuration::~Configuration() {
  for (auto link = std::move(previous); link && link.use_count() == 1;)
    link = std::move(link->previous);
}

Matcher::Matcher(std::shared_ptr<const Program> program, std::optional<u32> budget,
                 bool records_marks)
    : program_(std::move(program)),
      now_(std::make_shared<Configuration>()),
      budget_(budget),
      records_marks_(records_marks) {
  Stepper stepper = program_->stepper();
  const Arena::Scope scope(stepper.arena);
  Frame* root = stepper.arena.copy(Frame(nullptr, Frame::OnObject, program_->syntax->start()));
  root->objects = &program_->turn;
  root->in_members = {program_->turn.initial_keys.data()};
  now_->stacks = {seal(root, stepper.arena, now_->storage)};
  now_->unconfirmed.resize(records_marks);
  if (!budget) return;
  Planner planner(*program_, stepper);
  if (planner.need(root) > *budget || planner.need(root) == Planner::kImpossible)
    throw std::invalid_argument("the budget is too small");
  now_->witness = planner.witness(root);
}

u32 Matcher::min_tokens(const std::shared_ptr<const Program>& program) {
  const Matcher start(program, std::nullopt, false);
  Stepper stepper = program->stepper();
  return Planner(*program, stepper).need(start.now_->stacks[0]);
}

bool Matcher::accept(u32 token) {
  const Vocabulary& vocabulary = *program_->vocabulary;
  if (program_->is_end(token)) return finish();
  if (token >= vocabulary.tokens.size()) return false;
  const bool is_control = !vocabulary.is_text[token];
  if (is_control && !program_->is_control(token)) return false;
  return advance(vocabulary.tokens[token], is_control, token);
}

bool Matcher::advance(std::string_view bytes, bool is_control, std::optional<u32> token) {
  if (finished()) return false;
  Stepper stepper = program_->stepper();
  const Arena::Scope scope(stepper.arena);
  stepper.records_marks = records_marks_;
  stepper.position = now_->position;
  std::optional<Planner> planner;
  if (budget_) planner.emplace(*program_, stepper);

  thread_local std::vector<Reading> after;
  thread_local std::vector<Survivor> survivors;
  survivors.clear();
  FingerprintSet seen;
  u32 least_need = Planner::kImpossible;
  std::size_t cheapest = 0;
  const auto fits = [&] {
    return least_need < Planner::kImpossible && least_need <= left_after_next();
  };

  for (u32 origin = 0; origin < now_->stacks.size(); ++origin) {
    if (survivors.size() >= kMaxStacks && (!budget_ || fits())) break;
    after.clear();
    stepper.consume({now_->stacks[origin]}, bytes, is_control, after);
    for (const Reading& reading : after) {
      if (now_->stacks.size() > 1 && !seen.insert(fingerprint(reading.stack, stepper.arena)))
        continue;
      const u32 need = planner ? planner->need(reading.stack) : Planner::kImpossible;
      if (survivors.size() >= kMaxStacks) {
        if (need >= least_need) continue;
        survivors.pop_back();
      }
      if (need < least_need) least_need = need, cheapest = survivors.size();
      survivors.push_back({reading, origin});
    }
  }
  if (survivors.empty()) return false;

  std::shared_ptr<Witness> witness;
  if (budget_) {
    const bool on_witness = now_->witness && token == now_->witness->token;
    if (!on_witness && !fits()) return false;
    if (on_witness && least_need >= now_->witness->length) {
      witness = now_->witness->next;
    } else {
      witness = planner->witness(survivors[cheapest].reading.stack);
      // The front is the last to be dropped.
      if (survivors.size() >= kMaxStacks) std::swap(survivors[0], survivors[cheapest]);
    }
  }
  auto next = successor(survivors, stepper.arena);
  next->position += bytes.size();
  next->witness = std::move(witness);
  now_ = std::move(next);
  return true;
}

std::shared_ptr<Configuration> Matcher::successor(const std::vector<Survivor>& survivors,
                                                  const Arena& scratch) {
  auto next = std::make_shared<Configuration>();
  next->previous = now_;
  next->position = now_->position;
  next->tokens = now_->tokens + 1;
  next->stacks.reserve(survivors.size());
  for (const Survivor& survivor : survivors) {
    next->stacks.push_back(seal(survivor.reading.stack, scratch, next->storage));
    if (records_marks_) next->unconfirmed.push_back(marks_of(survivor));
  }
  if (records_marks_) confirm_marks(*next);
  return next;
}

std::vector<PlacedMark> Matcher::marks_of(const Survivor& survivor) const {
  std::vector<PlacedMark> marks = now_->unconfirmed[survivor.origin];
  const std::size_t earlier = marks.size();
  for (const MarkTrail* trail = survivor.reading.marks; trail; trail = trail->previous)
    marks.emplace_back(trail->position, trail->mark);
  std::reverse(marks.begin() + earlier, marks.end());
  return marks;
}

void Matcher::confirm_marks(Configuration& next) {
  const std::vector<PlacedMark>& first = next.unconfirmed[0];
  std::ptrdiff_t common = first.size();
  for (const auto& marks : next.unconfirmed)
    common = std::min(common, std::ranges::mismatch(first, marks).in1 - first.begin());
  confirmed_.insert(confirmed_.end(), first.begin(), first.begin() + common);
  for (auto& marks : next.unconfirmed) marks.erase(marks.begin(), marks.begin() + common);
}

std::pair<std::vector<PlacedMark>, u64> Matcher::take_marks() {
  u64 agreed = now_->position;
  for (const auto& marks : now_->unconfirmed)
    if (!marks.empty()) agreed = std::min(agreed, marks[0].first);
  return {std::exchange(confirmed_, {}), agreed};
}

bool Matcher::finish() {
  Stepper stepper = program_->stepper();
  const Arena::Scope scope(stepper.arena);
  stepper.records_marks = records_marks_;
  stepper.position = now_->position;
  for (u32 origin = 0; origin < now_->stacks.size(); ++origin) {
    const std::vector<Reading> endings = stepper.endings({now_->stacks[origin]});
    if (endings.empty()) continue;
    now_ = successor({{endings[0], origin}}, stepper.arena);
    now_->stacks.clear();
    return true;
  }
  return false;
}

std::size_t Matcher::feed(std::string_view bytes) {
  std::size_t taken = 0;
  for (std::size_t piece = kFeedBytes; piece && taken < bytes.size();) {
    const std::string_view part = bytes.substr(taken, piece);
    if (advance(part, false, std::nullopt)) taken += part.size();
    else piece = part.size() / 2;
  }
  return taken;
}

void Matcher::rollback(u32 count) {
  if (count > now_->tokens)
    throw std::invalid_argument("cannot roll back " + std::to_string(count) + " tokens: only " +
                                std::to_string(now_->tokens) + " were accepted");
  for (; count; --count) now_ = std::shared_ptr(now_->previous);
}

void Matcher::fill_mask(u32* mask, std::size_t words, bool within_budget) const {
  const Program& program = *program_;
  const std::size_t used = finished() ? 0 : program.vocabulary->mask_words();
  std::fill(mask + used, mask + words, 0);
  if (finished()) return;

  Stepper stepper = program.stepper();
  std::optional<Planner> planner;
  if (budget_ && within_budget) planner.emplace(program, stepper);
  bool can_finish = false;
  for (std::size_t i = 0; i < now_->stacks.size(); ++i) {
    const Frame* stack = now_->stacks[i];
    const auto use = [&](const Mask& part) {
      i ? part.add_to(mask, used) : part.write(mask, used);
      can_finish |= part.can_finish;
    };
    if (planner && planner->peak(stack->sealed_as) > left_after_next()) {
      Budget budget{*planner, left_after_next()};
      use(mask_within(budget, program, stepper, stack));
      planner->peak(stack->sealed_as) = budget.peak;
    } else {
      use(*mask_of(program, stepper, stack));
    }
  }
  if (now_->witness) allow(mask, now_->witness->token);
  for (u32 token : program.end_tokens) can_finish ? allow(mask, token) : forbid(mask, token);
}

std::string Matcher::forced() const {
  Stepper stepper = program_->stepper();
  stepper.usual_spacing = true;
  const Arena::Scope scope(stepper.arena);
  std::vector<Reading>& ready = stepper.scratch.ready;
  const std::size_t base = ready.size();
  std::vector<const Frame*> stacks = now_->stacks;
  std::string text;
  while (text.size() < kMaxForcedBytes && stacks.size() < kMaxStacks) {
    for (const Frame* stack : stacks) stepper.settle({stack}, ByteSet::all());
    stacks.clear();
    ByteSet possible;
    for (std::size_t i = base; i < ready.size(); ++i) {
      const Frame& frame = *ready[i].stack;
      ByteSet wanted = stepper.wanted(frame);
      if (frame.type == Frame::InText) wanted = wanted - ByteSet::of('\\');
      wanted.each([&](u8 byte) {
        Frame next = frame;
        if (possible.size() > 1) return;
        if (stepper.shift(next, byte)) stacks.push_back(stepper.arena.copy(next));
        else if (stepper.syntax[frame.address].op != Op::Finish) return;
        possible.add(byte);
      });
    }
    ready.resize(base);
    if (possible.size() != 1 || possible.has(kEndOfOutput)) break;
    possible.each([&](u8 byte) { text.push_back(char(byte)); });
  }
  return text;
}

}  // namespace toolrail
