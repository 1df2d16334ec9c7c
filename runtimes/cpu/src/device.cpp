#include "device.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "error.hpp"
#include "settings.hpp"

namespace ccl::cpu {
namespace {

constexpr int kClockKilohertz = 1'000'000;
constexpr int kFirstPciBus = 1;
constexpr int kRuntimeVersion = 70200000;  // HIP 7.2, whose behaviour this follows where versions differ.

struct Devices {
  Device all[kMaxDevices];

  Devices() {
    for (int i = 0; i < kMaxDevices; ++i) all[i].ordinal = i;
  }
};

thread_local int selected = 0;

hipDeviceProp_t properties_of(const Device& device) {
  hipDeviceProp_t properties{};
  std::snprintf(properties.name, sizeof properties.name, "ccl CPU device");
  std::snprintf(properties.gcnArchName, sizeof properties.gcnArchName, "cpu");
  properties.totalGlobalMem = total_memory();
  properties.sharedMemPerBlock = kMaxSharedBytes;
  properties.warpSize = settings().wave_size;
  properties.maxThreadsPerBlock = kMaxBlockThreads;
  for (int& limit : properties.maxThreadsDim) limit = kMaxBlockThreads;
  properties.maxGridSize[0] = kMaxGridX;
  properties.maxGridSize[1] = properties.maxGridSize[2] = kMaxGridYZ;
  properties.clockRate = kClockKilohertz;
  properties.major = 1;
  properties.multiProcessorCount = kMultiprocessors;
  properties.concurrentKernels = 1;
  properties.pciBusID = kFirstPciBus + device.ordinal;
  properties.maxThreadsPerMultiProcessor = kBlocksPerMultiprocessor * kMaxBlockThreads;
  properties.managedMemory = 1;
  return properties;
}

int attribute_of(const hipDeviceProp_t& properties, hipDeviceAttribute_t attribute) {
  switch (attribute) {
    case hipDeviceAttributeClockRate:
    case hipDeviceAttributeWallClockRate: return properties.clockRate;
    case hipDeviceAttributeComputeCapabilityMajor: return properties.major;
    case hipDeviceAttributeComputeCapabilityMinor: return properties.minor;
    case hipDeviceAttributeConcurrentKernels: return properties.concurrentKernels;
    case hipDeviceAttributeManagedMemory: return properties.managedMemory;
    case hipDeviceAttributeMaxSharedMemoryPerBlock: return kMaxSharedBytes;
    case hipDeviceAttributeMaxThreadsPerBlock: return properties.maxThreadsPerBlock;
    case hipDeviceAttributeMaxThreadsPerMultiProcessor: return properties.maxThreadsPerMultiProcessor;
    case hipDeviceAttributeMultiprocessorCount: return properties.multiProcessorCount;
    case hipDeviceAttributePciBusId: return properties.pciBusID;
    case hipDeviceAttributePciDeviceId: return properties.pciDeviceID;
    case hipDeviceAttributePciDomainID: return properties.pciDomainID;
    case hipDeviceAttributeWarpSize: return properties.warpSize;
    case hipDeviceAttributeMemoryPoolsSupported:
    case hipDeviceAttributeVirtualMemoryManagementSupported: return 1;
  }
  throw Failure{hipErrorInvalidValue};
}

}  // namespace

Device& Device::touch() {
  touched.store(true, std::memory_order_relaxed);
  return *this;
}

void Device::fail(const char* cause) {
  if (!failed.exchange(true, std::memory_order_relaxed)) explain_launch_failure(cause);
}

void Device::require_healthy() const { require(!has_failed(), hipErrorLaunchFailure); }

Device& device_at(int ordinal) {
  require(ordinal < settings().devices && ordinal >= 0, hipErrorInvalidDevice);
  return immortal<Devices>().all[ordinal];
}

Device& current_device() { return device_at(selected); }

size_t total_memory() {
  static const auto bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return bytes;
}

}  // namespace ccl::cpu

using namespace ccl::cpu;

hipError_t hipRuntimeGetVersion(int* version) {
  return api([&] {
    require(version != nullptr);
    *version = kRuntimeVersion;
  });
}

hipError_t hipGetDeviceCount(int* count) {
  return api([&] {
    require(count != nullptr);
    *count = settings().devices;
  });
}

hipError_t hipGetDevice(int* device) {
  return api([&] {
    require(device != nullptr);
    *device = current_device().ordinal;
  });
}

hipError_t hipSetDevice(int device) {
  return api([&] { selected = device_at(device).touch().ordinal; });
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  return api([&] {
    require(properties != nullptr);
    *properties = properties_of(device_at(device));
  });
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  return api([&] {
    require(value != nullptr);
    *value = attribute_of(properties_of(device_at(device)), attribute);
  });
}

hipError_t hipDeviceGetPCIBusId(char* id, int length, int device) {
  return api([&] {
    require(id != nullptr && length > 0);
    const auto bus = static_cast<unsigned>(kFirstPciBus + device_at(device).ordinal);
    require(std::snprintf(id, static_cast<size_t>(length), "0000:%02x:00.0", bus) < length);
  });
}

hipError_t hipDeviceGetByPCIBusId(int* device, const char* id) {
  return api([&] {
    unsigned domain = 0;
    unsigned bus = 0;
    unsigned slot = 0;
    require(device != nullptr && id != nullptr && std::sscanf(id, "%8x:%2x:%2x", &domain, &bus, &slot) == 3);
    require(domain == 0 && slot == 0, hipErrorInvalidDevice);
    *device = device_at(static_cast<int>(bus) - kFirstPciBus).ordinal;
  });
}

hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) {
  return api([&] {
    require(can != nullptr);
    *can = &device_at(device) != &device_at(peer);
  });
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  return api([&] {
    require(flags == 0);
    require(&device_at(peer) != &current_device(), hipErrorInvalidDevice);
    const uint64_t bit = uint64_t{1} << peer;
    require((current_device().enabled_peers.fetch_or(bit) & bit) == 0, hipErrorPeerAccessAlreadyEnabled);
  });
}

int cclCpuDeviceTouched(int device) {
  return device >= 0 && device < kMaxDevices && immortal<Devices>().all[device].touched.load();
}
