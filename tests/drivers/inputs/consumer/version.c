/* A user's C program, with no kernel. */
#include <nccl.h>
#include <stdio.h>

int main(void) {
  int version = 0;
  if (ncclGetVersion(&version) != ncclSuccess) return 1;
  printf("header %d, library %d\n", NCCL_VERSION_CODE, version);
  return 0;
}
