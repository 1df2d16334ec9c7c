// What an epilogue of dda::all_reduce_rows reads and writes: cheap values, for any thread. Rows have the numbers that
// the call gave them. A *whole* run starts at a column that is a multiple of its length, and needs `has_whole_runs`.
#pragma once

#include <ccl_device/any_ptr.hpp>
#include <ccl_device/dda/tile.hpp>
#include <ccl_device/floats.hpp>
#include <ccl_device/numeric_ops.hpp>

namespace ccl {
namespace dda {

/// An array with `width` elements for each row, from row 0 on. One with a width of 0 is left out.
struct CCL_ABI row_output {
  any_ptr<char> bytes;
  uint32_t row_bytes = 0;

  row_output() = default;
  template <class T>
  CCL_DEVICE row_output(any_ptr<T> array, size_t width)
      : bytes(reinterpret_cast<char*>(array.address), array.symmetric),
        row_bytes(static_cast<uint32_t>(width * sizeof(T))) {}
  template <class T>
  CCL_DEVICE row_output(T* array, size_t width) : row_output(any_ptr<T>(array), width) {}
  template <class T>
  CCL_DEVICE row_output(ncclSymPtr<T> array, size_t width) : row_output(any_ptr<T>(array), width) {}
};

}  // namespace dda

namespace detail {

/// Rows in each of a list's arrays, which begin with row `first`. Only the caller's `own` may be misaligned.
template <class Arrays>
struct rows_in {
  Arrays arrays;
  const void* own;
  size_t first;
  /// In the arrays' elements.
  uint32_t stride;

  CCL_DEVICE size_t index_of(size_t row) const { return (row - first) * stride; }

  CCL_DEVICE bool is_aligned_to(uint32_t bytes) const {
    return (reinterpret_cast<uintptr_t>(own) | stride * sizeof(element_t<Arrays>)) % (bytes < 16 ? bytes : 16) == 0;
  }
};

}  // namespace detail

namespace dda {

/// The members' sums, in fp32. A load may read all members, so make it once if you can.
template <class Arrays>
class CCL_ABI row_sums {
  using element = std::remove_const_t<detail::element_t<Arrays>>;
  using packed = packed_floats<element, 8>;

 public:
  CCL_DEVICE explicit row_sums(const detail::rows_in<Arrays>& rows) : rows_(rows) {}

  CCL_DEVICE bool has_whole_runs() const { return rows_.stride % 8 == 0 && rows_.is_aligned_to(8 * sizeof(element)); }

  /// A load that has begun.
  struct pending {
    size_t index;
    packed first, second;
  };

  /// A whole run, in two steps, so that several can be in flight together.
  CCL_DEVICE pending begin_load(size_t row, uint32_t column) const {
    const size_t index = rows_.index_of(row) + column;
    const auto from = detail::addresses<1, 2>(rows_.arrays, 0, index);
    return {index, packed::load(from.at[0]), members() > 1 ? packed::load(from.at[1]) : packed{}};
  }

  CCL_DEVICE floats<8> end_load(const pending& begun) const {
    // The next members' loads set out before the first two are waited for.
    packed parts[kBatch] = {};
    if (members() > 2) load_batch(parts, 2, begun.index);
    floats<8> total = begun.first.unpack();
    if (members() > 1) add(total, begun.second);
    CCL_NO_UNROLL
    for (int first = 2; first < members(); first += kBatch) {
      if (first > 2) load_batch(parts, first, begun.index);
      CCL_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < members()) add(total, parts[i]);
      }
    }
    return total;
  }

  CCL_DEVICE floats<8> load(size_t row, uint32_t column) const { return end_load(begin_load(row, column)); }

  /// The first `count` of any run. The rest are zeros.
  CCL_DEVICE floats<8> load(size_t row, uint32_t column, int count) const {
    const size_t index = rows_.index_of(row) + column;
    floats<8> total = load_floats<8>(rows_.arrays[0] + index, count);
    CCL_NO_UNROLL
    for (int member = 1; member < members(); ++member) add(total, packed::load(rows_.arrays[member] + index, count));
    return total;
  }

 private:
  /// Members at a time, after the first two. More would spill registers.
  static constexpr int kBatch = sizeof(element) <= 2 ? 3 : 2;

  CCL_DEVICE int members() const { return rows_.arrays.size(); }

  CCL_DEVICE void load_batch(packed* parts, int first, size_t index) const {
    const auto from = detail::addresses<1, kBatch>(rows_.arrays, first, index);
    CCL_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < members()) parts[i] = packed::load(from.at[i]);
    }
  }

  CCL_DEVICE static void add(floats<8>& total, const packed& part) {
    const floats<8> next = part.unpack();
    CCL_UNROLL
    for (int i = 0; i < 8; ++i) total.at[i] = sum{}(total.at[i], next.at[i]);
  }

  detail::rows_in<Arrays> rows_;
};

/// One output, on all members. T is the type of its elements, and a store rounds as ccl::convert does.
template <class Arrays>
class CCL_ABI row_writer {
 public:
  row_writer() = default;
  CCL_DEVICE explicit row_writer(const detail::rows_in<Arrays>& rows) : rows_(rows) {}

  template <class T>
  CCL_DEVICE bool has_whole_runs() const {
    return rows_.is_aligned_to(8 * sizeof(T));
  }

  /// A whole run.
  template <class T>
  CCL_DEVICE void store(size_t row, uint32_t column, const floats<8>& run) const {
    const auto packed = packed_floats<T, 8>::pack(run);
    for_each<T>(row, column, [&](T* to) { packed.store(to); });
  }

  /// The first `count` of any run.
  template <class T>
  CCL_DEVICE void store(size_t row, uint32_t column, const floats<8>& run, int count) const {
    for_each<T>(row, column, [&](T* to) { store_floats(to, run, count); });
  }

  template <class T>
  CCL_DEVICE void store_one(size_t row, uint32_t column, T value) const {
    for_each<T>(row, column, [&](T* to) { *to = value; });
  }

 private:
  template <class T, class Store>
  CCL_DEVICE void for_each(size_t row, uint32_t column, Store store_at) const {
    const size_t offset = rows_.index_of(row) + column * sizeof(T);
    CCL_NO_UNROLL
    for (int first = 0; first < rows_.arrays.size(); first += 2) {
      const auto to = detail::addresses<1, 2>(rows_.arrays, first, offset);
      store_at(reinterpret_cast<T*>(to.at[0]));
      if (first + 1 < rows_.arrays.size()) store_at(reinterpret_cast<T*>(to.at[1]));
    }
  }

  detail::rows_in<Arrays> rows_;
};

/// The same two for arrays of the caller's alone, so that an epilogue can run by itself. `sums` begins with row
/// `first`.
CCL_DEVICE auto local_sums(const float* sums, size_t width, size_t first = 0) {
  return row_sums<detail::single_array<const float>>(
      {detail::as_arrays(sums), sums, first, static_cast<uint32_t>(width)});
}

using local_writer = row_writer<detail::single_array<char>>;

/// For the rows before `end`.
CCL_DEVICE local_writer write_locally(const row_output& output, size_t end) {
  output.bytes.check(end * output.row_bytes);
  char* address = output.bytes.local();
  return local_writer({detail::as_arrays(address), address, 0, output.row_bytes});
}

}  // namespace dda
}  // namespace ccl
