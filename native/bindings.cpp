// The Python face of the native core. src/toolrail/_native.pyi gives its types.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "batch.hpp"
#include "gil.hpp"
#include "load.hpp"
#include "token_automaton.hpp"

using namespace toolrail;
using namespace nb::literals;

namespace {

// A writable, contiguous int32 array on the CPU, from NumPy, torch or anything alike.
class MaskArray {
 public:
  MaskArray(nb::handle object, std::size_t dimensions) {
    if (!(PyObject_CheckBuffer(object.ptr()) ? read_buffer(object) : read_tensor(object)))
      throw nb::type_error("a mask must be a writable, contiguous int32 array on the CPU");
    const bool one_row = dimensions == 1 && dimensions_ == 2 && rows_ == 1;
    if (dimensions_ != dimensions && !one_row)
      throw std::invalid_argument("expected a mask array with " + std::to_string(dimensions) +
                                  " dimensions, got " + std::to_string(dimensions_));
  }

  u32* data() const { return static_cast<u32*>(data_); }
  std::size_t rows() const { return rows_; }
  std::size_t words() const { return words_; }

  void must_fit(const Matcher& matcher) const {
    const std::size_t needed = matcher.program().vocabulary->mask_words();
    if (words() < needed)
      throw std::invalid_argument("the mask has " + std::to_string(words()) +
                                  " words, but the vocabulary needs " + std::to_string(needed));
  }

 private:
  struct Buffer : Py_buffer {
    ~Buffer() { PyBuffer_Release(this); }
  };

  // Several times quicker than DLPack, which matters beside a mask that takes a microsecond.
  bool read_buffer(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_,
                           PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT))
      return PyErr_Clear(), false;
    describe(buffer_.buf, buffer_.ndim, buffer_.shape);
    const std::string_view type = buffer_.format;
    return buffer_.itemsize == 4 && (type == "i" || type == "I" || type == "l" || type == "<i");
  }

  bool read_tensor(nb::handle object) {
    if (!nb::try_cast(object, tensor_, /*convert=*/false)) return false;
    describe(tensor_.data(), tensor_.ndim(), tensor_.shape_ptr());
    return true;
  }

  void describe(void* data, std::size_t dimensions, const auto* shape) {
    data_ = data;
    dimensions_ = dimensions;
    if (dimensions) rows_ = shape[0], words_ = shape[dimensions - 1];
  }

  Buffer buffer_{};
  nb::ndarray<std::int32_t, nb::c_contig, nb::device::cpu> tensor_;
  void* data_ = nullptr;
  std::size_t dimensions_ = 0, rows_ = 0, words_ = 0;
};

template <bool WithinBudget>
void fill_mask(const Matcher& matcher, nb::handle object) {
  const MaskArray mask(object, 1);
  mask.must_fit(matcher);
  const Matcher snapshot = matcher;  // Another thread may advance the original meanwhile.
  const ReleasedGil released;
  snapshot.fill_mask(mask.data(), mask.words(), WithinBudget);
}

void fill_batch(const std::vector<std::optional<Matcher>>& matchers, nb::handle object,
                unsigned threads) {
  const MaskArray masks(object, 2);
  if (masks.rows() != matchers.size())
    throw std::invalid_argument("there are " + std::to_string(matchers.size()) + " matchers, but " +
                                std::to_string(masks.rows()) + " masks");
  for (const auto& matcher : matchers)
    if (matcher) masks.must_fit(*matcher);
  const ReleasedGil released;
  fill_masks(matchers, masks.data(), masks.words(), threads);
}

void apply_rows(nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu> logits,
                nb::ndarray<const std::int32_t, nb::ndim<2>, nb::c_contig, nb::device::cpu> masks) {
  if (masks.shape(0) != 1 && masks.shape(0) != logits.shape(0))
    throw std::invalid_argument("row counts differ");
  const ReleasedGil released;
  for (std::size_t row = 0; row < logits.shape(0); ++row) {
    const auto* mask =
        reinterpret_cast<const u32*>(masks.data()) + row % masks.shape(0) * masks.shape(1);
    apply_mask(logits.data() + row * logits.shape(1), logits.shape(1), mask, masks.shape(1));
  }
}

std::shared_ptr<Vocabulary> make_vocabulary(nb::sequence tokens, const std::vector<u32>& reserved) {
  std::vector<std::string> spellings;
  for (nb::handle token : tokens) {
    const auto bytes = nb::cast<nb::bytes>(token);
    spellings.emplace_back(bytes.c_str(), bytes.size());
  }
  const ReleasedGil released;
  return std::make_shared<Vocabulary>(std::move(spellings), reserved);
}

std::shared_ptr<Program> make_program(std::shared_ptr<Syntax> syntax,
                                      std::shared_ptr<Vocabulary> vocabulary,
                                      std::vector<u32> control_tokens, std::vector<u32> end_tokens,
                                      nb::dict tools, nb::object other_tools, u32 max_calls,
                                      std::shared_ptr<ShapeGraph> answer) {
  auto program = std::make_shared<Program>();
  program->syntax = std::move(syntax);
  program->vocabulary = std::move(vocabulary);
  program->control_tokens = std::move(control_tokens);
  program->end_tokens = std::move(end_tokens);
  if (answer) program->answer = program->graphs.emplace_back(std::move(answer))->root();
  load_turn(*program, tools, other_tools, max_calls);
  return program;
}

// None if it is too large; else the reasons for narrowing, and each array as bytes.
nb::object export_automaton(const Program& program, std::optional<std::array<u32, 7>> narrowing,
                            u32 max_states, bool loose) {
  const Limits limits =
      narrowing ? std::apply([&](auto... each) { return Limits{true, each..., loose}; }, *narrowing)
                : Limits{};
  std::optional<ByteAutomaton> bytes;
  TokenAutomaton tokens;
  {
    const ReleasedGil released;
    bytes = byte_automaton(program, limits, max_states);
    if (bytes) tokens = token_automaton(program, *bytes);
  }
  if (!bytes) return nb::none();
  nb::list arrays;
  for (const auto* array : {&tokens.class_of, &tokens.sources, &tokens.targets, &tokens.labels,
                            &tokens.label_starts, &tokens.label_classes, &tokens.distance})
    arrays.append(nb::bytes(array->data(), array->size() * sizeof(u32)));
  return nb::make_tuple(bytes->reasons, arrays);
}

void bind_matcher(nb::module_& module) {
  nb::class_<Matcher>(module, "Matcher",
                      "A position in a constraint. Get one from `Constraint.matcher`.")
      .def("fill_mask", fill_mask<true>, "mask"_a,
           "Write the allowed tokens into an int32 array: token t is bit t & 31 of word t >> 5.")
      .def(
          "accept",
          [](Matcher& self, std::int64_t token) {
            return token == u32(token) && self.accept(u32(token));
          },
          "token"_a, "Advance by a token. If it is not allowed, return False and change nothing.")
      .def(
          "fork", [](const Matcher& self) { return self; },
          "An independent copy, in constant time.")
      .def("__copy__", [](const Matcher& self) { return self; })
      .def("__deepcopy__", [](const Matcher& self, nb::handle) { return self; })
      .def(
          "rollback",
          [](Matcher& self, std::int64_t n) {
            if (n < 0) throw std::invalid_argument("cannot roll back a negative number of tokens");
            self.rollback(u32(std::min<std::int64_t>(n, kUnbounded)));
          },
          "n"_a = 1, "Undo the last `n` accepted tokens.")
      .def_prop_ro("finished", &Matcher::finished, "Whether an end token has been accepted.")
      .def("_fill_unbudgeted", fill_mask<false>)
      .def("_forced",
           [](const Matcher& self) {
             const std::string text = self.forced();
             return nb::bytes(text.data(), text.size());
           })
      .def("_feed",
           [](Matcher& self, nb::bytes text) { return self.feed({text.c_str(), text.size()}); })
      .def("_finish", &Matcher::finish)
      .def("_take_marks", &Matcher::take_marks);
}

void bind_syntax(nb::module_& module) {
  nb::enum_<Op>(module, "Op")
      .value("BYTE", Op::Byte)
      .value("SPLIT", Op::Split)
      .value("MARK", Op::Mark)
      .value("TEXT", Op::Text)
      .value("RETURN", Op::Return)
      .value("FINISH", Op::Finish)
      .value("ANSWER", Op::Answer)
      .value("HAS", Op::Has)
      .value("LITERAL", Op::Literal)
      .value("STRING", Op::String)
      .value("NUMBER", Op::Number)
      .value("ARRAY", Op::Array)
      .value("OBJECT", Op::Object)
      .value("MORE", Op::More)
      .value("DONE", Op::Done)
      .value("KEY", Op::Key)
      .value("VALUE", Op::Value);
  nb::enum_<Codec::Escapes>(module, "Escapes")
      .value("JSON", Codec::Json)
      .value("PYTHON", Codec::Python);
  nb::class_<Codec>(module, "Codec").def(nb::init<Codec::Escapes, u8, bool>());
  nb::class_<Syntax>(module, "Syntax");
  module.def("load_syntax", load_syntax);
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // Caches hold native objects until the process exits.
  module.attr("IMPOSSIBLE") = Planner::kImpossible;

  nb::class_<Vocabulary>(module, "Vocabulary");
  nb::class_<Dfa>(module, "Dfa");
  nb::class_<ShapeGraph>(module, "ShapeGraph");
  bind_syntax(module);
  bind_matcher(module);
  nb::class_<Program>(module, "Program")
      .def("min_tokens", [](std::shared_ptr<Program> self) { return Matcher::min_tokens(self); })
      .def(
          "matcher",
          [](std::shared_ptr<Program> self, std::optional<u32> budget, bool records_marks) {
            return Matcher(std::move(self), budget, records_marks);
          },
          "budget"_a.none(), "records_marks"_a);

  module.def("load_vocabulary", make_vocabulary);
  module.def("load_dfa", load_dfa);
  module.def("load_shapes", load_shapes);
  module.def("link", make_program, "syntax"_a, "vocabulary"_a.none(), "control_tokens"_a,
             "end_tokens"_a, "tools"_a, "other_tools"_a.none(), "max_calls"_a, "answer"_a.none());
  module.def("token_automaton", export_automaton, "program"_a, "narrowing"_a.none(),
             "max_states"_a, "loose"_a = false);
  module.def("fill_masks", fill_batch);
  module.def("apply_masks", apply_rows, "logits"_a.noconvert(), "masks"_a.noconvert());
}
