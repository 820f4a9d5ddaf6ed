// Bump allocation, so that walking the token trie never calls malloc.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

namespace toolrail {

class Arena {
 public:
  // Frees everything allocated during its lifetime.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), chunk_(arena.chunk_), used_(arena.used_) {}
    Scope(const Scope&) = delete;
    ~Scope() {
      arena_.chunk_ = chunk_;
      arena_.used_ = used_;
    }

   private:
    Arena& arena_;
    std::size_t chunk_, used_;
  };

  explicit Arena(std::size_t first_chunk) : first_chunk_(first_chunk) {}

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
    if (chunk_ >= chunks_.size() || used_ + size > chunks_[chunk_].size) move_on(size);
    used_ += size;
    return reinterpret_cast<T*>(chunks_[chunk_].bytes.get() + used_ - size);
  }

  bool owns(const void* pointer) const {
    const auto address = reinterpret_cast<std::size_t>(pointer);
    for (const Chunk& chunk : chunks_)
      if (address - reinterpret_cast<std::size_t>(chunk.bytes.get()) < chunk.size) return true;
    return false;
  }

 private:
  static constexpr std::size_t kAlignment = 16;

  struct Chunk {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t size;
  };

  void move_on(std::size_t size) {
    if (!chunks_.empty()) ++chunk_;
    while (chunk_ < chunks_.size() && chunks_[chunk_].size < size) ++chunk_;
    used_ = 0;
    if (chunk_ < chunks_.size()) return;
    size = std::max(size, chunks_.empty() ? first_chunk_ : chunks_.back().size * 2);
    chunks_.push_back({std::unique_ptr<std::byte[]>(new std::byte[size]), size});
  }

  std::vector<Chunk> chunks_;
  std::size_t first_chunk_, chunk_ = 0, used_ = 0;
};

}  // namespace toolrail
