// A waiting thread's service to the proxy: it lands small puts. ccl_host/gin_layout.h has the states.
#pragma once

#include <ccl_device/arch/wave.hpp>
#include <ccl_device/gin/context.hpp>

namespace ccl::detail {

/// Stores the low `bytes` bytes of `value`, at any alignment.
CCL_DEVICE void store_bytes(char* to, uint64_t value, uint32_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(to);
  if (bytes == 8 && address % 8 == 0) {
    arch::store_relaxed(reinterpret_cast<uint64_t*>(to), value);
  } else if (bytes == 4 && address % 4 == 0) {
    arch::store_relaxed(reinterpret_cast<uint32_t*>(to), static_cast<uint32_t>(value));
  } else {
    CCL_NO_UNROLL
    for (uint32_t i = 0; i < bytes; ++i) to[i] = static_cast<char>(value >> 8 * i);
  }
}

/// The proxy hands parcels only to a porter that has said it is present, and addresses them to that one alone. When
/// it leaves, its count tells the proxy which to take back. So each put lands once, with no atomic across the bus.
class gin_porter {
 public:
  struct slot {
    arch::line lines[4];
    uint32_t last_state;
  };

  /// Lanes that wait together leave the loop one by one, and one that has left could not serve the others.
  CCL_DEVICE explicit gin_porter(gin_context context)
      : context_(context), eligible_(arch::count_lanes(arch::active_lanes()) == 1) {}

  CCL_DEVICE bool is_present() const { return state_ != 0; }

  /// What a porter needs from host memory: its next parcel or, if it `applies`, the state of the last one. This is
  /// apart from `apply` and `land`, so that the caller's own reads share the trip.
  CCL_DEVICE slot look(bool applies) const {
    slot seen = {};
    seen.last_state = CCL_PORTER_PRESENT;
    if (is_present()) {
      const auto& parts = context_.port()->parcels[CCL_PORTER_LANDED(state_) % CCL_GIN_PARCELS];
      for (int i = 0; i < 4; ++i) {
        // Where they would wait for each other to cross the bus, the fence_device in `land` acquires instead.
        const auto* part = reinterpret_cast<const arch::line*>(parts[i]);
        seen.lines[i] = arch::kFencedLoadsWait ? arch::load_line(part) : arch::load_line_fenced(part);
      }
    } else if (applies && eligible_) {
      seen.last_state = arch::load_fenced(&context_.port()->porter);
    }
    return seen;
  }

  /// Takes the post, if it is free. The last porter's farewell has been seen in host memory, and so cannot overtake
  /// this one's word there. That spares porters a fence as they leave.
  CCL_DEVICE void apply(const slot& seen) {
    if ((seen.last_state & CCL_PORTER_PRESENT) != 0) return;
    const uint32_t next = seen.last_state + CCL_PORTER_TENURE + CCL_PORTER_PRESENT;
    if (!arch::compare_exchange(&context_.state()->porter, seen.last_state, next)) return;
    state_ = next;
    arch::store_fenced(&context_.port()->porter, state_);
  }

  /// Lands the parcel in `seen`, if that holds a whole one for this porter.
  CCL_DEVICE bool land(const slot& seen) {
    bool whole = is_present();
    uint64_t words[4];
    for (int i = 0; i < 4; ++i) {
      whole &= (seen.lines[i].low >> 32 == state_) & (seen.lines[i].high >> 32 == state_);
      words[i] = seen.lines[i].high << 32 | static_cast<uint32_t>(seen.lines[i].low);
    }
    if (!whole) return false;
    cclGinParcel parcel;
    __builtin_memcpy(&parcel, words, sizeof(parcel));

    arch::fence_acquire();  // The signal also vouches for the puts that the proxy has landed itself.
    store_bytes(reinterpret_cast<char*>(parcel.address), parcel.value, parcel.bytes);  // NOLINT(*-int-to-ptr)
    arch::fence_device();
    if (parcel.signal != 0) arch::fetch_add_fenced(context_.signal(parcel.signal - 1).direct, parcel.increase);
    state_ = CCL_PORTER_ADVANCE(state_, 1);
    arch::store_fenced(&context_.port()->porter, state_);
    return true;
  }

  CCL_DEVICE void leave() {
    if (!is_present()) return;
    const uint32_t gone = state_ - CCL_PORTER_PRESENT;
    arch::store_fenced(&context_.port()->porter, gone);
    arch::store_fenced(&context_.state()->porter, gone);
    state_ = 0;
  }

 private:
  const gin_context context_;
  const bool eligible_;
  uint32_t state_ = 0;
};

}  // namespace ccl::detail
