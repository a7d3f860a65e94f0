// No torch header is included and no library is linked: Python hands over the addresses of a few
// C functions of the torch that is loaded. So one build serves every version of torch.
#include "runtime.h"

#include <atomic>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace {

// In the order of `_BORROWED` in library.py. Those that this torch lacks are null.
struct Borrowed {
  int (*empty_strided)(Index rank, const Index* sizes, const Index* strides, int dtype, int device,
                       int device_index, void** tensor);
  int (*data_pointer)(void* tensor, void** data);
  int (*delete_tensor)(void* tensor);
  int (*uint8)();
  int (*cpu)();
  // From torch 2.10.
  int (*get_num_threads)(std::uint32_t* count);
  int (*parallel_for)(Index begin, Index end, Index grain, void (*)(Index, Index, void*), void*);
  // Before it, the OpenMP runtime that torch itself uses.
  int (*omp_max_threads)();
  void (*omp_parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
} torch;

struct Job {
  Index tasks;
  void (*run)(Index, const void*);
  const void* body;
  std::atomic<Index> next{0};
};

void run_range(Index begin, Index end, void* pointer) {
  const Job& job = *static_cast<Job*>(pointer);
  for (Index task = begin; task < end; task++) job.run(task, job.body);
}

void run_unclaimed(void* pointer) {
  Job& job = *static_cast<Job*>(pointer);
  for (Index task = job.next++; task < job.tasks; task = job.next++) job.run(task, job.body);
}

}  // namespace

extern "C" VISIBLE void pairnn_borrow(const Borrowed* functions) { torch = *functions; }

Index thread_count() {
  std::uint32_t count = 1;
  if (torch.get_num_threads) torch.get_num_threads(&count);
  else if (torch.omp_max_threads) count = torch.omp_max_threads();
  return count;
}

void run_tasks(Index tasks, void (*run)(Index, const void*), const void* body) {
  Job job{tasks, run, body};
  // A forked DataLoader worker has one thread, and must not enter the pool that it inherited.
  if (tasks <= 1 || thread_count() == 1) run_range(0, tasks, &job);
  else if (torch.parallel_for) torch.parallel_for(0, tasks, 1, run_range, &job);
  else if (torch.omp_parallel) torch.omp_parallel(run_unclaimed, &job, 0, 0);
  else run_range(0, tasks, &job);
}

// A large block is often fresh from the system, and a fault for every 4 KiB of it can cost more
// than the kernel that fills it. NumPy gives the same hint for its arrays.
extern "C" VISIBLE void pairnn_prefer_huge_pages(void* data, Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t PAGE = 2 << 20;
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t begin = (start + PAGE - 1) / PAGE * PAGE,
                       end = (start + bytes) / PAGE * PAGE;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

Memory::Memory(Index bytes) {
  const Index stride = 1;
  if (bytes == 0) return;
  if (torch.empty_strided(1, &bytes, &stride, torch.uint8(), torch.cpu(), 0, &tensor_)) {
    throw std::bad_alloc();
  }
  torch.data_pointer(tensor_, &data_);
  pairnn_prefer_huge_pages(data_, bytes);
}

Memory::~Memory() {
  if (tensor_) torch.delete_tensor(tensor_);
}
