/* Loads the real NCCL, named by the argument, beside ccl. Prints who answers a call by each library's name. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>

typedef ncclResult_t get_version_t(int*);

static int describe(const char* caller, get_version_t* get_version) {
  Dl_info place;
  int version = 0;
  if (!get_version || !dladdr((void*)get_version, &place) || get_version(&version) != ncclSuccess) return 1;
  printf("%s %d %s\n", caller, version, place.dli_fname);
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: beside_nccl LIBNCCL\n");
    return 2;
  }
  if (!dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL)) {
    fprintf(stderr, "cannot load NCCL: %s\n", dlerror());
    return 77;
  }
  /* A program built with NCCL's header gets what the loader finds first under NCCL's name. */
  return describe("ccl", ncclGetVersion) || describe("nccl", (get_version_t*)dlsym(RTLD_DEFAULT, "ncclGetVersion"));
}
