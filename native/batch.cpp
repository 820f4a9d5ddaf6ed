#include "batch.hpp"

#include <atomic>
#include <future>
#include <thread>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
#define TOOLRAIL_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define TOOLRAIL_WIDEST_VECTORS
#endif

namespace toolrail {
namespace {

// Starting a thread costs about as much as this many masks.
constexpr std::size_t kMinRowsPerThread = 64;

}  // namespace

void fill_masks(const std::vector<std::optional<Matcher>>& matchers, u32* masks, std::size_t words,
                unsigned max_threads) {
  std::atomic<std::size_t> next_row = 0;
  const auto work = [&] {
    for (std::size_t row; (row = next_row++) < matchers.size();) {
      if (matchers[row]) matchers[row]->fill_mask(masks + row * words, words, true);
      else std::fill_n(masks + row * words, words, ~0u);
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 <
         std::min<std::size_t>(max_threads, matchers.size() / kMinRowsPerThread))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

TOOLRAIL_WIDEST_VECTORS
void apply_mask(float* logits, std::size_t count, const u32* mask, std::size_t words) {
  constexpr float forbidden = -std::numeric_limits<float>::infinity();
  const std::size_t whole = std::min(words, count / 32);
  for (std::size_t word = 0; word < whole; ++word) {
    const u32 bits = mask[word];
    if (bits == ~0u) continue;
    float* block = logits + word * 32;
#ifdef __GNUC__
#pragma GCC unroll 1  // Unrolled first, it would not be vectorised.
#endif
    for (u32 bit = 0; bit < 32; ++bit) block[bit] = bits >> bit & 1 ? block[bit] : forbidden;
  }
  for (std::size_t token = whole * 32; token < count; ++token)
    if (token / 32 >= words || !(mask[token / 32] >> token % 32 & 1)) logits[token] = forbidden;
}

}  // namespace toolrail
