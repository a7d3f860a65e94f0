// What a kernel borrows from torch, threads and memory, and how Python finds a kernel.
#pragma once

#include <algorithm>
#include <atomic>
#include <new>
#include <type_traits>

#include "vector.h"

// torch's thread count, as the calling thread sees it.
Index thread_count();

// The number of tasks to cut a job into: one for each thread, but none smaller than `grain`.
inline Index task_count(Index work, Index grain) {
  return work < 2 * grain ? 1 : std::min(thread_count(), work / grain);
}

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// One of `tasks` nearly equal parts of [0, count).
inline Range share(Index count, Index task, Index tasks) {
  return {count * task / tasks, count * (task + 1) / tasks};
}

void run_tasks(Index tasks, void (*run)(Index task, const void* body), const void* body);

// Calls body(task) for each task in [0, tasks), on torch's threads, and waits for them all.
// Work is divided by task, never by thread, so results repeat bit for bit. `body` must not throw.
template <class Body>
void parallel(Index tasks, const Body& body) {
  run_tasks(tasks, [](Index task, const void* p) { (*static_cast<const Body*>(p))(task); }, &body);
}

// Calls body(job, thread) for each job, on whichever of `threads` is free. A result must not depend
// on `thread`, which is only for choosing scratch memory.
template <class Body>
void in_turns(Index jobs, Index threads, const Body& body) {
  std::atomic<Index> next{0};
  parallel(threads, [&](Index thread) {
    for (Index job = next++; job < jobs; job = next++) body(job, thread);
  });
}

// Uninitialised memory from torch's allocator, aligned to 64 bytes. Make it outside `parallel`.
class Memory {
 public:
  explicit Memory(Index bytes);
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

 protected:
  void *tensor_ = nullptr, *data_ = nullptr;
};

// `count` values for each of `tasks`; scratch[task] points at that task's, on their own cache
// lines.
template <class T = float>
class Scratch : Memory {
 public:
  explicit Scratch(Index count, Index tasks = 1)
      : Memory(round_up(count, 64) * tasks * sizeof(T)), step_(round_up(count, 64)) {}
  T* operator[](Index task) const { return static_cast<T*>(data_) + task * step_; }

 private:
  Index step_;
};

namespace exported {
// The letters are read by library.py, which checks each argument against them.
template <class T>
constexpr char letter() {
  using Value = std::remove_const_t<std::remove_pointer_t<T>>;
  constexpr bool pointer = std::is_pointer_v<T>;
  if constexpr (std::is_same_v<Value, float>) return pointer ? 'F' : 'f';
  else if constexpr (std::is_same_v<Value, double>) return pointer ? 'D' : 'd';
  else if constexpr (std::is_same_v<Value, Index>) return pointer ? 'L' : 'l';
  else if constexpr (std::is_same_v<Value, bool>) return pointer ? 'Q' : 'q';
  else if constexpr (std::is_same_v<Value, std::int32_t> && pointer) return 'I';
  else if constexpr (std::is_same_v<Value, std::uint8_t> && pointer) return 'B';
  else static_assert(!sizeof(T), "Python cannot pass an argument of this type");
}

template <auto KERNEL>
struct Entry;

template <class... Arguments, void (*KERNEL)(Arguments...)>
struct Entry<KERNEL> {
  static int call(Arguments... arguments) {
    try {
      KERNEL(arguments...);
      return 0;
    } catch (const std::bad_alloc&) {
      return 1;
    }
  }
  int (*function)(Arguments...) = call;
  char signature[64] = {letter<Arguments>()...};
};
}  // namespace exported

#define VISIBLE __attribute__((visibility("default")))

// Makes `void name(...)` callable as `library.call("name", ...)`. The C symbol pairnn_<name> is a
// function pointer and a string of argument types. The function returns 1 if memory ran out.
#define EXPORT(name)                           \
  extern "C" {                                 \
  VISIBLE exported::Entry<name> pairnn_##name; \
  }
