// Kernels for test_cpu_runtime.py to run under sanitizers: `mistakes KERNEL right|wrong`.
#include <hip/hip_runtime.h>

/// A thread writes, its block signals, and a thread of the other block reads.
__global__ void hand_over(int* words, unsigned first_block, bool right) {
  const bool is_writer = first_block + blockIdx.x == 0;
  if (is_writer && threadIdx.x == 37) words[16] = 1;
  __syncthreads();
  if (threadIdx.x == 0) {
    if (is_writer && right) __atomic_store_n(words, 1, __ATOMIC_RELEASE);
    if (is_writer && !right) __atomic_store_n(words, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(words, __ATOMIC_ACQUIRE) == 0) cclCpuYield();
  }
  __syncthreads();
  if (!is_writer && threadIdx.x == 5) words[32] = words[16];
}

__global__ void fill_global(int* words) {
  __syncthreads();
  words[threadIdx.x] = 1;
}

__global__ void fill_shared(int* words) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x == 0) words[32] = staged[1];
}

int main(int argc, char** argv) {
  constexpr int kWords = 64;
  int* words = nullptr;
  if (argc != 3 || hipMalloc(&words, kWords * sizeof(int)) != hipSuccess) return 2;
  hipMemset(words, 0, kWords * sizeof(int));
  const auto is = [&](const char* name) { return strcmp(argv[1], name) == 0; };
  const bool right = strcmp(argv[2], "right") == 0;

  if (is("global")) fill_global<<<1, kWords + !right>>>(words);
  if (is("shared")) fill_shared<<<1, kWords + !right, kWords * sizeof(int)>>>(words);
  if (is("blocks")) hand_over<<<2, 128>>>(words, 0, right);
  if (is("ranks")) {
    for (int rank = 0; rank < 2; ++rank) {
      hipSetDevice(rank);
      hand_over<<<1, 128>>>(words, rank, right);
    }
    hipDeviceSynchronize();
    hipSetDevice(0);
  }
  return hipDeviceSynchronize() == hipSuccess && words[32] == 1 ? 0 : 2;
}
