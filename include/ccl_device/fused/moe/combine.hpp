// The two halves of a combine, which follow the notes of the latest dispatch.
#pragma once

#include <ccl_device/fused/moe/slice.hpp>

namespace ccl::fused::parts {

template <class T>
CCL_DEVICE void return_rows(moe_slice& slice, const T* outputs) {
  const size_t row_bytes = slice.layer.columns * sizeof(T);
  copy_rows<unit>(
      slice.notes().entries, slice.columns * sizeof(T) / sizeof(unit),
      [&](uint32_t i) { return slice.part_of(outputs, slice.origins()[i].packedRow); },
      [&](uint32_t i) {
        const cclMoeOrigin origin = slice.origins()[i];
        return slice.exchange.place(static_cast<int>(origin.member), origin.returnRow * row_bytes, i * row_bytes);
      });
  slice.exchange.send([&](int member, auto post) {
    const cclMoeSource source = slice.sources()[member];
    post(source.head.firstReturn * row_bytes, source.firstEntry * row_bytes, source.head.entries * row_bytes);
  });
}

template <class T>
CCL_DEVICE void weigh_rows(const moe_slice& slice, const float* weights, T* result, uint32_t tokens) {
  struct term {
    run values;
    float weight;
    bool is_masked;
  };
  const uint32_t runs = slice.columns / kRun;
  const T* inbox = reinterpret_cast<const T*>(slice.exchange.inbox());
  spread(tokens * runs, [&](uint32_t i) {
    const uint32_t token = i / runs, column = i % runs * kRun;
    const auto load = [&](uint32_t slot) {
      const int32_t row = slice.returns()[slot];
      const size_t first = static_cast<size_t>(row < 0 ? 0 : row) * slice.layer.columns;
      return term{load_floats<kRun>(inbox + first + column), weights[slot], row < 0};
    };
    run total = {};
    in_batches<4>(token * slice.top_k, (token + 1) * slice.top_k, 1, load, [&](uint32_t /*slot*/, const term& next) {
      if (!next.is_masked) total = each(total, times(next.values, next.weight), sum{});
    });
    store_floats(slice.part_of(result, token) + column, total);
  });
}

}  // namespace ccl::fused::parts
