// 128-bit content hashes. They stand in for equality, so caches keep no configuration alive.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <random>
#include <unordered_map>

#include "byte_set.hpp"

namespace toolrail {

// Drawn for each process, so that no input can be prepared to collide.
inline const u64 kHashSeed = u64(std::random_device{}()) << 32 | std::random_device{}();

inline u64 scramble(u64 value, u64 odd_constant) {
  const u128 product = u128(value) * odd_constant;
  return u64(product) ^ u64(product >> 64);
}

struct Fingerprint {
  u64 low, high;

  static Fingerprint start() { return {kHashSeed, ~kHashSeed}; }

  Fingerprint& add(u64 value) {
    low = scramble(low ^ value, 0x9E3779B97F4A7C15);
    high = scramble(high + value, 0xD6E8FEB86659FD93) + low;
    return *this;
  }
  Fingerprint& add(u32 first, u32 second) { return add(u64(first) << 32 | second); }
  Fingerprint& add(const void* pointer) { return add(u64(reinterpret_cast<std::size_t>(pointer))); }
  bool operator==(const Fingerprint&) const = default;

  struct Hash {
    std::size_t operator()(const Fingerprint& fingerprint) const noexcept {
      return fingerprint.low;
    }
  };
};

template <class Value>
using FingerprintMap = std::unordered_map<Fingerprint, Value, Fingerprint::Hash>;

// Usually holds a handful, which need no hash table.
class FingerprintSet {
 public:
  // False if it was there already.
  bool insert(const Fingerprint& fingerprint) {
    if (std::find(few_, few_ + count_, fingerprint) != few_ + count_) return false;
    if (count_ == std::size(few_)) return rest_.emplace(fingerprint, true).second;
    few_[count_++] = fingerprint;
    return true;
  }

 private:
  Fingerprint few_[12];
  std::size_t count_ = 0;
  FingerprintMap<bool> rest_;
};

// Thread-safe. When the young half fills, the old half goes; a hit in the old half moves back.
template <class Value>
class BoundedCache {
 public:
  using Entry = std::shared_ptr<const Value>;

  explicit BoundedCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  // `build` runs outside the lock, so a slow entry delays nobody else.
  template <class Build>
  Entry get(const Fingerprint& key, Build&& build) {
    std::unique_lock lock(mutex_);
    if (auto hit = young_.find(key); hit != young_.end()) return hit->second;
    Entry entry;
    if (auto hit = old_.find(key); hit != old_.end()) {
      entry = hit->second;
    } else {
      lock.unlock();
      entry = std::make_shared<const Value>(build());
      lock.lock();
    }
    young_bytes_ += entry->bytes() + kEntryOverhead;
    if (young_bytes_ > max_bytes_ / 2) {
      old_ = std::move(young_);
      young_.clear();
      young_bytes_ = entry->bytes();
    }
    young_.emplace(key, entry);
    return entry;
  }

 private:
  static constexpr std::size_t kEntryOverhead = sizeof(Value) + 96;

  std::mutex mutex_;
  FingerprintMap<Entry> young_, old_;
  std::size_t max_bytes_, young_bytes_ = 0;
};

}  // namespace toolrail
