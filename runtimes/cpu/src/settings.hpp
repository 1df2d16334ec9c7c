// The runtime's environment variables, read once, at the first call that needs a device.
#pragma once

namespace ccl::cpu {

constexpr int kMaxDevices = 64;

struct Settings {
  int devices;    ///< CCL_CPU_DEVICES
  int wave_size;  ///< CCL_CPU_WAVE_SIZE
};

/// Throws hipErrorNotInitialized if a setting is malformed.
const Settings& settings();

/// A message that names the malformed setting, or null.
const char* settings_problem();

}  // namespace ccl::cpu
