// Packs: runs of elements that move in one access, and their conversion to and from values.
#pragma once

#include <ccl_device/arch/vector.hpp>
#include <ccl_device/numeric.hpp>
#include <cstddef>

namespace ccl::detail {

/// Bytes with no type, kept in whole words so that they stay packed in registers.
template <size_t Bytes, size_t Align>
struct __attribute__((aligned(Align), may_alias)) words {
  using word = std::conditional_t<Align >= 4, uint32_t, std::conditional_t<Align == 2, uint16_t, uint8_t>>;
  static constexpr int kCount = Bytes / sizeof(word);
  word at[kCount];
};

template <class T, int Width>
inline constexpr bool kIsVector = Width > 1 && Width * sizeof(T) == sizeof(arch::vector);

template <class T, int Width>
using pack = std::conditional_t<kIsVector<T, Width>, arch::vector,
                                words<Width * sizeof(T), Width == 1 ? alignof(T) : Width * sizeof(T)>>;

template <class T, int Width>
struct values {
  T at[Width];
};

template <class T>
inline constexpr bool kPacks = sizeof(T) <= 16 && (sizeof(T) & (sizeof(T) - 1)) == 0;

/// The number of elements in a pack: the larger of the two types fills 16 bytes.
template <class In, class Out>
inline constexpr int kWidth = kPacks<In>&& kPacks<Out> ? 16 / (sizeof(In) > sizeof(Out) ? sizeof(In) : sizeof(Out)) : 1;

/// The elements of a pack of T, as `Value`, which is T or wide_t<T>.
template <class Value, class T, int Width>
CCL_DEVICE values<Value, Width> unpack(const pack<T, Width>& packed) {
  if constexpr (std::is_same_v<Value, T>) {
    return bit_cast<values<T, Width>>(packed);
  } else {
    values<Value, Width> result;
    CCL_UNROLL
    for (int i = 0; i < Width; i += 2) {
      const int byte = i * static_cast<int>(sizeof(T));
      const float_pair pair = arch::decode_pair<format_t<T>>(packed.at[byte / 4] >> (byte % 4 * 8));
      result.at[i] = pair.low;
      if constexpr (Width > 1) result.at[i + 1] = pair.high;
    }
    return result;
  }
}

/// A pack of T that holds `convert<T>` of each value.
template <class T, class Value, int Width>
CCL_DEVICE pack<T, Width> repack(const values<Value, Width>& from) {
  if constexpr (kIsNarrowFloat<T> && !std::is_same_v<Value, T> && Width > 1) {
    pack<T, Width> result{};
    CCL_UNROLL
    for (int i = 0; i < Width; i += 2) {
      const int byte = i * static_cast<int>(sizeof(T));
      const float_pair pair{before_narrowing(from.at[i]), before_narrowing(from.at[i + 1])};
      result.at[byte / 4] |= arch::encode_pair<format_t<T>>(pair) << (byte % 4 * 8);
    }
    return result;
  } else {
    values<T, Width> converted;
    CCL_UNROLL
    for (int i = 0; i < Width; ++i) converted.at[i] = convert<T>(from.at[i]);
    return bit_cast<pack<T, Width>>(converted);
  }
}

}  // namespace ccl::detail
