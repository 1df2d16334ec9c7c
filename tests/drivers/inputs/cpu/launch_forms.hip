// Every form that the source rewriter must handle, or leave alone. Prints the launches' numbers in order.
#include <hip/hip_runtime.h>

#include <memory>
#include <vector>

extern __shared__ int at_file_scope[];

__global__ void say(int number) { printf("%d ", number); }
__global__ void no_arguments() { printf("0 "); }
__global__ void with_default(int number, int more = 10) { printf("%d ", number + more); }
__global__ void overloaded(int) { printf("wrong "); }
__global__ void overloaded(double number) { printf("%g ", number); }
__global__ void with_pointer(const int* pointer, int2 pair) { printf("%d ", pointer != nullptr ? -1 : pair.y); }
__global__ void __launch_bounds__(64) only_by_address(long number) { printf("%ld ", number); }
__global__ void only_by_variable(short number) { printf("%d ", number); }

namespace outer {
template <class T, int kMore = 0>
__global__ void through_shared(T number) {
  extern __shared__ __align__(16) T first[], second[];
  static __shared__ T fixed[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) fixed[i] = number;
  if (threadIdx.x == 1) first[0] = fixed[1];
  __syncthreads();
  if (threadIdx.x == 0 && static_cast<void*>(second) == at_file_scope) printf("%d ", int(second[0]) + kMore);
}
}  // namespace outer

template <class T>
struct Box;
template <class T>
int operator<<(const Box<T>&, int) {
  return 0;
}
template <class T>
struct Box {
  // clang-format off
  friend int operator<<<T>(const Box&, int);
  // clang-format on
  void (*kernel)(int) = say;
};

struct NotCopyable {
  std::unique_ptr<int> number = std::make_unique<int>(14);
  operator int() const { return *number; }
};

struct Namesake {
  int say = 12;
};

#define LAUNCH(kernel, ...) kernel<<<1, 1>>>(__VA_ARGS__)

template <class Kernel>
void forward(Kernel kernel, int number) {
  return kernel<<<1, 1>>>(number);
}

int main() {
  const std::vector<void (*)(int)> table{say};
  const auto box = std::make_unique<Box<std::vector<std::vector<int>>>>();
  // clang-format off
  no_arguments<<<1, 1>>>();
  say <<< dim3(1, 1),
          4 >> 2,
          sizeof(Box<Box<Box<int>>>(*)()), nullptr >>> (1);
  if (!table.empty()) ::say<<<1, 1>>>(2); else say<<<1, 1>>>(-1);
  if (!table.empty()) (*table[0])<<<1, 1>>>(3);
  table[0]<<<1, 1>>>(4);
  box->kernel<<<1'0 / 10, 1>>>(5);
  outer::through_shared<<<1, 2, 8>>>(6.0);
  ::outer::through_shared<int, (8 >> 1)><<<1, 2, 4>>>(3);
  outer::
      through_shared<char><<<1, 2, 4>>>(8);
  overloaded<<<1, 1>>>(9.0);
  with_default<<<1, 1>>>(0);
  with_pointer<<<1, 1>>>(NULL, {0, 11});
  LAUNCH(say, Namesake{}.say);
  forward(say, 13);
  say<<<1, 1>>>(NotCopyable());
  // clang-format on

  long wide = 15;
  short narrow = 16;
  void* arguments[] = {&wide, &narrow};
  const void* address = (const void*)&only_by_address;
  const auto variable = only_by_variable;
  hipLaunchKernel(address, 1, 1, arguments, 0, nullptr);
  hipLaunchKernel((void*)variable, 1, 1, arguments + 1, 0, nullptr);
  hipDeviceSynchronize();
  printf("%s %s %c\n", "a<<<b>>>(\"", R"x(extern __shared__ ")x", '"');
  return hipGetLastError();
}
