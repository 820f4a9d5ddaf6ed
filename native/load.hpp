// Copies Python's shapes, automata and syntaxes into their native forms.
#pragma once

#include <nanobind/nanobind.h>

#include "program.hpp"

namespace toolrail {

namespace nb = nanobind;

std::shared_ptr<Dfa> load_dfa(nb::handle dfa);

// `native_dfa` maps a Python Dfa, or None for any text, to a shared native one.
std::shared_ptr<ShapeGraph> load_shapes(nb::handle root, nb::handle native_dfa,
                                        bool declared_order);
std::shared_ptr<Syntax> load_syntax(nb::handle instructions, nb::handle texts, u32 start,
                                    nb::handle native_dfa);

// Gives the program its turn: tools by name, and perhaps a shape for tools of any other name.
void load_turn(Program& program, nb::dict tools, nb::handle other_tools, u32 max_calls);

}  // namespace toolrail
