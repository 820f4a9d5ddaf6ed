// Bump allocation, so that walking the token trie never calls malloc.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <vector>

namespace toolrail {

class Arena {
 public:
  static constexpr std::size_t kAlignment = 16;

  // Frees everything allocated during its lifetime.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), free_(arena.free_), next_(arena.next_) {}
    Scope(const Scope&) = delete;
    ~Scope() {
      arena_.free_ = free_;
      arena_.next_ = next_;
    }

   private:
    Arena& arena_;
    std::span<std::byte> free_;
    std::size_t next_;
  };

  // Uses `buffer` first, and the heap only past it.
  explicit Arena(std::span<std::byte> buffer) : buffer_(buffer), free_(buffer) {}
  Arena(const Arena&) = delete;

  template <class T>
  T* copy(const T& value) {
    return new (allocate<T>(1)) T(value);
  }

  template <class T>
  T* copy(const T* values, std::size_t count) {
    T* copies = allocate<T>(count);
    std::copy_n(values, count, copies);
    return copies;
  }

  template <class T>
  T* allocate(std::size_t count) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= kAlignment);
    const std::size_t size = (count * sizeof(T) + kAlignment - 1) & ~(kAlignment - 1);
    if (size > free_.size()) [[unlikely]]
      move_on(size);
    std::byte* result = free_.data();
    free_ = free_.subspan(size);
    return reinterpret_cast<T*>(result);
  }

  bool owns(const void* pointer) const {
    const auto holds = [&](const std::byte* start, std::size_t size) {
      return reinterpret_cast<std::size_t>(pointer) - reinterpret_cast<std::size_t>(start) < size;
    };
    return holds(buffer_.data(), buffer_.size()) ||
           std::ranges::any_of(
               chunks_, [&](const Chunk& chunk) { return holds(chunk.bytes.get(), chunk.size); });
  }

 private:
  struct Chunk {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t size;
  };

  [[gnu::noinline]] void move_on(std::size_t size) {
    while (next_ < chunks_.size() && chunks_[next_].size < size) ++next_;
    if (next_ == chunks_.size()) {
      size = std::max(size, 2 * (chunks_.empty() ? buffer_.size() : chunks_.back().size));
      chunks_.push_back({std::unique_ptr<std::byte[]>(new std::byte[size]), size});
    }
    free_ = {chunks_[next_].bytes.get(), chunks_[next_].size};
    ++next_;
  }

  std::span<std::byte> buffer_, free_;
  std::vector<Chunk> chunks_;
  std::size_t next_ = 0;
};

// An arena that needs no allocation of its own until it outgrows `Bytes`.
template <std::size_t Bytes>
class InlineArena : public Arena {
 public:
  InlineArena() : Arena({bytes_, Bytes}) {}

 private:
  alignas(kAlignment) std::byte bytes_[Bytes];
};

}  // namespace toolrail
