cmake_minimum_required(VERSION 3.18)
project(toolrail LANGUAGES CXX)

option(TOOLRAIL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE LTO
  batch.cpp bindings.cpp completion.cpp dfa.cpp frame.cpp interior.cpp letters.cpp load.cpp mask.cpp
  matcher.cpp members.cpp number.cpp planner.cpp step.cpp syntax.cpp text.cpp trie.cpp
  byte_automaton.cpp narrowing.cpp token_automaton.cpp)
target_link_libraries(_native PRIVATE Threads::Threads)
if(MSVC)
  target_compile_options(_native PRIVATE /utf-8)
else()
  target_compile_options(_native PRIVATE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers)
endif()

# CMAKE_SYSTEM_PROCESSOR names the host when a Mac builds for the other processor.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ cstddef TOOLRAIL_X86_64)
if(TOOLRAIL_X86_64)
  target_compile_options(_native PRIVATE -mpopcnt)  # Trie children are found by rank.
endif()
if(TOOLRAIL_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(_native PRIVATE ${sanitizers} -g -O1 -D_GLIBCXX_ASSERTIONS)
  target_link_options(_native PRIVATE ${sanitizers})
endif()

install(TARGETS _native LIBRARY DESTINATION toolrail)
