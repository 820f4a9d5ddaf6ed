// A set of tokens: a list while that is quicker to write into a mask, else a bitset.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "byte_set.hpp"

namespace toolrail {

inline void allow(u32* mask, u32 token) { mask[token >> 5] |= 1u << (token & 31); }
inline void forbid(u32* mask, u32 token) { mask[token >> 5] &= ~(1u << (token & 31)); }

inline void merge(u32* __restrict mask, const u32* __restrict other, std::size_t words) {
  for (std::size_t i = 0; i < words; ++i) mask[i] |= other[i];
}

class TokenSet {
 public:
  TokenSet() = default;
  TokenSet(std::span<const std::span<const u32>> runs, std::size_t mask_words) {
    std::size_t count = 0;
    for (const auto run : runs) count += run.size();
    dense_ = count > mask_words / 4;
    data_.resize(dense_ ? mask_words : count);
    u32* out = data_.data();
    for (const auto run : runs) {
      if (!dense_) out = std::ranges::copy(run, out).out;
      else
        for (u32 token : run) allow(out, token);
    }
  }

  // For a dense set.
  void remove(std::span<const u32> tokens) {
    for (u32 token : tokens) forbid(data_.data(), token);
  }

  bool dense() const { return dense_; }
  std::span<const u32> data() const { return data_; }
  std::size_t bytes() const { return data_.size() * sizeof(u32); }

 private:
  std::vector<u32> data_;
  bool dense_ = false;
};

}  // namespace toolrail
