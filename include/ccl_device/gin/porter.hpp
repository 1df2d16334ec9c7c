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
  };

  /// Lanes that wait together leave the loop one by one, and one that has left could not serve the others.
  CCL_DEVICE explicit gin_porter(gin_context context)
      : context_(context), eligible_(arch::count_lanes(arch::active_lanes()) == 1) {}

  CCL_DEVICE bool is_present() const { return state_ != 0; }

  /// Takes the post, if it is free.
  CCL_DEVICE void apply() {
    if (!eligible_) return;
    uint32_t* lock = &context_.state()->porter;
    const uint32_t last = arch::load_relaxed(lock);
    const uint32_t next = last + CCL_PORTER_TENURE + CCL_PORTER_PRESENT;
    if ((last & CCL_PORTER_PRESENT) != 0 || !arch::compare_exchange(lock, last, next)) return;
    state_ = next;
    arch::store_fenced(&context_.port()->porter, state_);
  }

  /// Apart from `land`, so that the caller's own reads of host memory share the trip.
  CCL_DEVICE slot look() const {
    slot seen = {};
    if (!is_present()) return seen;
    const auto* from =
        reinterpret_cast<const arch::line*>(context_.port()->parcels[CCL_PORTER_LANDED(state_) % CCL_GIN_PARCELS]);
    for (int i = 0; i < 4; ++i) seen.lines[i] = arch::load_line_fenced(from + i);
    return seen;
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
    arch::fence_release();
    if (parcel.signal != 0) arch::fetch_add_fenced(context_.signal(parcel.signal - 1).direct, parcel.increase);
    state_ = CCL_PORTER_ADVANCE(state_, 1);
    arch::store_fenced(&context_.port()->porter, state_);
    return true;
  }

  CCL_DEVICE void leave() {
    if (!is_present()) return;
    const uint32_t gone = state_ - CCL_PORTER_PRESENT;
    arch::store_fenced(&context_.port()->porter, gone);
    arch::fence_device();  // The next porter's word must not be overtaken by this one.
    arch::store_fenced(&context_.state()->porter, gone);
    state_ = 0;
  }

 private:
  const gin_context context_;
  const bool eligible_;
  uint32_t state_ = 0;
};

}  // namespace ccl::detail
