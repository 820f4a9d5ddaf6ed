#include "load.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "gil.hpp"

namespace toolrail {
namespace {

// Interning each field's name once makes reading it several times cheaper.
#define FIELD(object, name)                                         \
  nb::getattr(object, [] {                                          \
    static const nb::handle key = PyUnicode_InternFromString(name); \
    return key;                                                     \
  }())

// None is unbounded. So is a bound that no output could reach.
u32 bound(nb::handle value) {
  if (value.is_none()) return kUnbounded;
  int overflow;
  const long long number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (PyErr_Occurred()) throw nb::python_error();
  return overflow || number >= kUnbounded / 2 ? kUnbounded : u32(number);
}

u32 amount(nb::handle value) { return std::min(bound(value), kUnbounded / 2); }

std::u32string characters(nb::handle text) {
  std::u32string result(nb::len(text), 0);
  auto* buffer = reinterpret_cast<Py_UCS4*>(result.data());
  if (!PyUnicode_AsUCS4(text.ptr(), buffer, Py_ssize_t(result.size()), 0)) throw nb::python_error();
  return result;
}

struct Decimal {
  bool negative;
  Step size;  // Without trailing zeros; no units if the value is zero.

  explicit Decimal(nb::handle decimal) {
    const nb::object parts = FIELD(decimal, "as_tuple")();
    negative = nb::cast<int>(parts[0]);
    auto digits = nb::cast<std::vector<int>>(parts[1]);
    size = {0, nb::cast<int>(parts[2])};
    for (; !digits.empty() && !digits.back(); digits.pop_back()) ++size.exponent;
    if (digits.size() > kMaxDigits) throw std::invalid_argument("a number has too many digits");
    for (int digit : digits) size.units = size.units * 10 + digit;
  }

  int sign() const { return !size.units ? 0 : negative ? -1 : 1; }
  Magnitude magnitude() const { return Magnitude::of(size.units, size.exponent); }
};

void list_numbers(Numbers& numbers, nb::handle values) {
  for (nb::handle item : values) {
    const Decimal value(item);
    Numbers::Side& side = value.negative ? numbers.negative : numbers.positive;
    if (value.sign()) side.any = true, side.listed.push_back(value.magnitude());
    else numbers.zero = true;
  }
  std::ranges::sort(numbers.negative.listed);
  std::ranges::sort(numbers.positive.listed);
}

// A bound limits the side that it lies on, and rules out zero and the far side if it points away.
void bound_numbers(Numbers& numbers, nb::handle limit, int direction) {
  if (limit.is_none()) return;
  const Decimal value(limit);
  Numbers::Side& behind = direction > 0 ? numbers.negative : numbers.positive;
  Numbers::Side& ahead = direction > 0 ? numbers.positive : numbers.negative;
  if (value.sign() == -direction) behind.high = std::min(behind.high, value.magnitude());
  else behind.any = false;
  if (value.sign() == direction)
    numbers.zero = false, ahead.low = std::max(ahead.low, value.magnitude());
}

Numbers load_numbers(nb::handle source) {
  Numbers numbers{.integer = nb::cast<bool>(FIELD(source, "integer")),
                  .cost = amount(FIELD(source, "cost"))};
  if (const nb::object values = FIELD(source, "values"); nb::len(values)) {
    list_numbers(numbers, values);
    return numbers;
  }
  numbers.zero = numbers.positive.any = numbers.negative.any = true;
  bound_numbers(numbers, FIELD(source, "low"), 1);
  bound_numbers(numbers, FIELD(source, "high"), -1);
  if (const nb::object step = FIELD(source, "multiple_of"); !step.is_none())
    numbers.step = Decimal(step).size;
  else if (numbers.integer) numbers.step = Step{1, 0};
  for (nb::handle step : FIELD(source, "not_multiple_of")) {
    numbers.avoided.push_back(Decimal(step).size);
    numbers.zero = false;
  }
  return numbers;
}

Text load_language(nb::handle source, nb::handle native_dfa) {
  const nb::object dfa = FIELD(source, "dfa");
  PyObject* loaded;
  parking_at_exit([&] { loaded = PyObject_CallOneArg(native_dfa.ptr(), dfa.ptr()); });
  if (!loaded) throw nb::python_error();
  Text text{.cost = amount(FIELD(source, "cost")), .escapes_anything = dfa.is_none()};
  text.language.emplace(nb::cast<std::shared_ptr<Dfa>>(nb::steal(loaded)),
                        amount(FIELD(source, "min_length")), bound(FIELD(source, "max_length")));
  return text;
}

using Members = std::vector<std::pair<std::u32string, const Shape*>>;

// Numbers the keys in sorted order, and returns their names.
std::vector<std::u32string> set_members(Objects& objects, Members members, bool declared_order) {
  std::vector<u32> sorted(members.size()), number(members.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {},
                    [&](u32 index) -> const std::u32string& { return members[index].first; });
  objects.permitted.resize(members.size() / 64 + 1);
  objects.initial_keys.resize(2 * objects.key_words());
  std::vector<std::u32string> names;
  for (u32 index : sorted) {
    const u32 key = number[index] = u32(names.size());
    names.push_back(std::move(members[index].first));
    objects.values.push_back(members[index].second);
    objects.permitted[key / 64] |= u64(members[index].second != nullptr) << key % 64;
  }
  for (u32 key : number)
    if (objects.values[key]) objects.declared.push_back(key);
  if (declared_order) objects.order = objects.declared;
  return names;
}

void add_extras(Objects& objects, Text keys, const Shape* value) {
  keys.words = objects.names.words->size() ? objects.names.words : nullptr;
  keys.member = u32(objects.values.size());
  objects.names.escapes_anything |= keys.escapes_anything;  // No key is refused for its meaning.
  objects.extras.push_back(std::move(keys));
  objects.values.push_back(value);
}

class ShapeLoader {
 public:
  ShapeLoader(ShapeGraph& graph, nb::handle native_dfa, bool declared_order)
      : graph_(graph), native_dfa_(native_dfa), declared_order_(declared_order) {}

  void load(nb::handle root) {
    shape(root);
    for (std::size_t index = 0; index < sources_.size(); ++index)
      fill(graph_.shapes[index], sources_[index]);
  }

 private:
  // Only reserves a place, so neither cycles nor depth need recursion.
  const Shape* shape(nb::handle source) {
    if (source.is_none()) return nullptr;
    const auto [entry, fresh] = loaded_.try_emplace(source.ptr());
    if (fresh) entry->second = &graph_.shapes.emplace_back(), sources_.push_back(source);
    return entry->second;
  }

  void fill(Shape& shape, nb::handle source) {
    shape.cost = amount(FIELD(source, "cost"));
    if (nb::cast<bool>(FIELD(source, "null"))) shape.kinds |= kNull;
    if (nb::cast<bool>(FIELD(source, "true"))) shape.kinds |= kTrue;
    if (nb::cast<bool>(FIELD(source, "false"))) shape.kinds |= kFalse;
    const auto gather = [&](auto& alternatives, Kind kind, nb::handle sources, auto&& load) {
      for (nb::handle item : sources) alternatives.push_back(load(item));
      if (!alternatives.empty()) shape.kinds |= kind;
      if (alternatives.size() > 1)
        std::ranges::stable_sort(alternatives, {}, [](const auto& each) { return each.cost; });
    };
    gather(shape.numbers, kNumber, FIELD(source, "numbers"), load_numbers);
    gather(shape.strings, kString, FIELD(source, "strings"),
           [&](nb::handle item) { return strings(item); });
    gather(shape.arrays, kArray, FIELD(source, "arrays"),
           [&](nb::handle item) { return arrays(item); });
    gather(shape.objects, kObject, FIELD(source, "objects"),
           [&](nb::handle item) { return objects(item); });
  }

  Text strings(nb::handle source) {
    std::vector<std::u32string> words;
    for (nb::handle word : FIELD(source, "words")) words.push_back(characters(word));
    if (words.empty()) return load_language(source, native_dfa_);
    std::ranges::sort(words);
    words.erase(std::unique(words.begin(), words.end()), words.end());
    return {.words = &graph_.word_lists.emplace_back(std::move(words)),
            .cost = amount(FIELD(source, "cost"))};
  }

  Arrays arrays(nb::handle source) {
    Arrays arrays{.rest = shape(FIELD(source, "rest")),
                  .counted = shape(FIELD(source, "counted")),
                  .min_items = amount(FIELD(source, "min_items")),
                  .max_items = bound(FIELD(source, "max_items")),
                  .min_counted = amount(FIELD(source, "min_counted")),
                  .max_counted = bound(FIELD(source, "max_counted")),
                  .unique = nb::cast<bool>(FIELD(source, "unique")),
                  .cost = amount(FIELD(source, "cost"))};
    for (nb::handle item : FIELD(source, "prefix")) arrays.prefix.push_back(shape(item));
    return arrays;
  }

  Objects objects(nb::handle source) {
    Objects objects{.min_properties = amount(FIELD(source, "min_properties")),
                    .max_properties = bound(FIELD(source, "max_properties")),
                    .cost = amount(FIELD(source, "cost"))};
    Members members;
    for (auto [name, value] : nb::cast<nb::dict>(FIELD(source, "properties")))
      members.emplace_back(characters(name), shape(value));
    const WordList& names =
        graph_.word_lists.emplace_back(set_members(objects, std::move(members), declared_order_));
    objects.names.words = &names;

    const auto key_of = [&](nb::handle name) {
      const Letters* node = names.root();
      for (u32 ch : characters(name)) node = follow(node, ch);
      if (!node || !node->ends)
        throw std::logic_error("a required key is not among the properties");
      return node->first_word;
    };
    for (nb::handle name : FIELD(source, "required")) {
      const u32 key = key_of(name);
      objects.initial_keys[objects.key_words() + key / 64] |= 1ull << key % 64;
    }
    for (auto [name, implied] : nb::cast<nb::dict>(FIELD(source, "implies"))) {
      objects.implies.resize(names.size());
      for (nb::handle other : implied) objects.implies[key_of(name)].push_back(key_of(other));
    }
    for (nb::handle extra : FIELD(source, "extras"))
      add_extras(objects, load_language(extra[0], native_dfa_), shape(extra[1]));
    objects.extra_capacity = objects.extras.empty() ? 0 : bound(FIELD(source, "extra_capacity"));
    return objects;
  }

  ShapeGraph& graph_;
  nb::handle native_dfa_;
  bool declared_order_;
  std::unordered_map<PyObject*, const Shape*> loaded_;
  std::vector<nb::handle> sources_;  // The root keeps them alive.
};

}  // namespace

std::shared_ptr<Dfa> load_dfa(nb::handle dfa) {
  return std::make_shared<Dfa>(nb::cast<std::vector<u32>>(FIELD(dfa, "starts")),
                               nb::cast<std::vector<u32>>(FIELD(dfa, "classes")),
                               nb::cast<std::vector<std::vector<int>>>(FIELD(dfa, "table")),
                               nb::cast<std::vector<bool>>(FIELD(dfa, "accepting")));
}

std::shared_ptr<ShapeGraph> load_shapes(nb::handle root, nb::handle native_dfa,
                                        bool declared_order) {
  auto graph = std::make_shared<ShapeGraph>();
  ShapeLoader(*graph, native_dfa, declared_order).load(root);
  return graph;
}

std::shared_ptr<Syntax> load_syntax(nb::handle instruction_rows, nb::handle text_rows, u32 start,
                                    nb::handle native_dfa) {
  std::vector<Instruction> instructions;
  for (nb::handle row : instruction_rows) {
    Instruction instruction{nb::cast<Op>(row[0]), nb::cast<u32>(row[1]), nb::cast<u32>(row[2])};
    if (const nb::object codec = row[3]; !codec.is_none())
      instruction.codec = nb::cast<Codec>(codec);
    instructions.push_back(instruction);
  }
  std::vector<Text> texts;
  for (nb::handle row : text_rows) {
    texts.push_back(load_language(row[0], native_dfa));
    if (const nb::object usual = row[1]; !usual.is_none())
      texts.back().usual_spacing = nb::cast<std::string>(usual);
  }
  return std::make_shared<Syntax>(std::move(instructions), std::move(texts), start);
}

void load_turn(Program& program, nb::dict tools, nb::handle other_tools, u32 max_calls) {
  const auto root_of = [&](nb::handle graph) {
    return program.graphs.emplace_back(nb::cast<std::shared_ptr<ShapeGraph>>(graph))->root();
  };
  Members members;
  for (auto [name, graph] : tools) members.emplace_back(characters(name), root_of(graph));
  Objects& turn = program.turn;
  turn.repeatable = true;
  turn.max_properties = max_calls;
  turn.names.words = &program.tool_names.emplace(set_members(turn, std::move(members), false));
  if (other_tools.is_none()) return;
  const Text& names = root_of(other_tools[0])->strings.at(0);
  add_extras(turn, names, root_of(other_tools[1]));
}

}  // namespace toolrail
