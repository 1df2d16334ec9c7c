/* The report behind ccl-info. */
#include <ccl_host/info.h>
#include <net/if.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/settings.h"
#include "bootstrap/socket.h"
#include "gin/network.h"

#define LABEL "%-11s"

static void print_failure(ncclResult_t result, FILE* out) {
  if (result != ncclSuccess) fprintf(out, "%s\n", ncclGetLastError(NULL));
}

static ncclResult_t print_build(FILE* out) {
  struct utsname system = {0};
  int runtime = 0;
  uname(&system);
  ccl_hip_ok(hipRuntimeGetVersion(&runtime));
  fprintf(out, LABEL CCL_VERSION_STRING ", with the interface of NCCL %d.%d.%d\n", "ccl", NCCL_MAJOR, NCCL_MINOR,
          NCCL_PATCH);
  fprintf(out, LABEL CCL_BUILD_STRING ", with runtime %d\n", "backend", runtime);
  fprintf(out, LABEL "%s %s on %s\n", "system", system.sysname, system.release, system.machine);
  return ncclSuccess;
}

static ncclResult_t print_device(int device, int devices, FILE* out) {
  hipDeviceProp_t properties;
  char bus[32];
  CCL_TRY(CCL_HIP(hipGetDeviceProperties(&properties, device)));
  CCL_TRY(CCL_HIP(hipDeviceGetPCIBusId(bus, sizeof bus, device)));
  fprintf(out, "%s at %s, %zu MiB, waves of %d; reaches", properties.name, bus, properties.totalGlobalMem >> 20,
          properties.warpSize);
  int reached = 0;
  for (int peer = 0; peer < devices; peer++) {
    int can = 0;
    if (peer != device && ccl_hip_ok(hipDeviceCanAccessPeer(&can, device, peer)) && can) fprintf(out, " %d", peer);
    reached += can;
  }
  fputs(reached > 0 ? "\n" : " no other\n", out);
  return ncclSuccess;
}

static ncclResult_t print_devices(FILE* out) {
  int devices = 0;
  const ncclResult_t result = CCL_HIP(hipGetDeviceCount(&devices));
  if (result != ncclSuccess) fprintf(out, LABEL "%s\n", "devices", ncclGetLastError(NULL));
  for (int device = 0; device < devices; device++) {
    fprintf(out, "device %-4d", device);
    print_failure(print_device(device, devices, out), out);
  }
  return result;
}

/* A job within one LSA team needs an interface, but no UCX. */
static ncclResult_t print_network(FILE* out) {
  union ccl_address address;
  char interface[IF_NAMESIZE];
  fprintf(out, LABEL, "interface");
  ncclResult_t result = ccl_address_choose(&address);
  if (result == ncclSuccess) result = ccl_address_interface(&address, interface);
  print_failure(result, out);
  CCL_TRY(result);
  fprintf(out, "%s\n" LABEL, interface, "network");
  print_failure(ccl_network_print(interface, out), out);
  return ncclSuccess;
}

static ncclResult_t print_settings(FILE* out) {
  for (int setting = 0; setting < CCL_SETTING_COUNT; setting++) {
    int64_t value;
    fprintf(out, LABEL, setting == 0 ? "settings" : "");
    const ncclResult_t result = ccl_setting_wide_value(setting, &value);
    print_failure(result, out);
    if (result != ncclSuccess) continue;
    fprintf(out, "%s=%s%s\n", ccl_setting_name(setting), ccl_setting_text(setting),
            ccl_setting_is_set(setting) ? "" : " (default)");
  }
  return ccl_settings_check();
}

static bool opens_with_any(const char* text, const char* const* prefixes) {
  while (*prefixes && strncmp(text, *prefixes, strlen(*prefixes)) != 0) prefixes++;
  return *prefixes != NULL;
}

static bool is_setting(const char* name, size_t length) {
  for (int setting = 0; setting < CCL_SETTING_COUNT; setting++) {
    const char* known = ccl_setting_name(setting);
    if (strlen(known) == length && strncmp(known, name, length) == 0) return true;
  }
  return false;
}

/* The variables of the layers beneath, and those that a user may believe ccl to read. */
static ncclResult_t print_environment(FILE* out) {
  static const char* const beneath[] = {"UCX_",         "CCL_CPU_",      "CUDA_VISIBLE_", "CUDA_DEVICE_",
                                        "HIP_VISIBLE_", "ROCR_VISIBLE_", "GPU_MAX_HW_",   NULL};
  static const char* const lookalikes[] = {"CCL_", "NCCL_", "RCCL_", NULL};
  for (char** variable = environ; *variable; variable++) {
    const size_t length = strcspn(*variable, "=");
    if (opens_with_any(*variable, beneath)) {
      fprintf(out, LABEL "%s\n", "", *variable);
    } else if (opens_with_any(*variable, lookalikes) && !is_setting(*variable, length)) {
      fprintf(out, LABEL "%.*s is set, but the library does not read it\n", "", (int)length, *variable);
    }
  }
  return ncclSuccess;
}

ncclResult_t cclPrintInfo(FILE* out) {
  static ncclResult_t (*const parts[])(FILE*) = {print_build, print_devices, print_network, print_settings,
                                                 print_environment};
  if (!out) return ccl_fail_null("out");
  struct ccl_error first = {ncclSuccess, ""};
  for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
    const ncclResult_t result = parts[i](out);
    if (first.result == ncclSuccess) first = ccl_error_capture(result);
  }
  return fflush(out) == 0 ? ccl_error_raise(&first) : ccl_fail_errno("cannot write the report");
}
