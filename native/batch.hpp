// Whole batches: filling masks on several threads, and applying them to logits in memory.
#pragma once

#include "matcher.hpp"

namespace toolrail {

// Row i of `masks` gets matcher i's mask; a null matcher allows everything.
void fill_masks(const std::vector<std::optional<Matcher>>& matchers, u32* masks, std::size_t words,
                unsigned max_threads);

// Sets the logits that the mask forbids, or does not reach, to minus infinity.
void apply_mask(float* logits, std::size_t count, const u32* mask, std::size_t words);

}  // namespace toolrail
