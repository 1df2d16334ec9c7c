// A mixture-of-experts layer: dispatch, the experts' own kernel, and combine. It works between hosts too.
//
//   $ moe [ranks]
//   4 ranks: every token came back from its experts
#include <ccl_host/fused.h>

#include "launch.hpp"

constexpr int kLocalExperts = 3, kTopK = 2, kHidden = 256, kMostTokens = 8;

// A block for each expert. Expert e multiplies by e + 1.
__global__ void run_experts(float* rows, const int32_t* counts, int capacity, int first_expert) {
  float* own = rows + size_t{blockIdx.x} * capacity * kHidden;
  const auto factor = static_cast<float>(first_expert + blockIdx.x + 1);
  for (unsigned i = threadIdx.x; i < static_cast<unsigned>(counts[blockIdx.x]) * kHidden; i += blockDim.x)
    own[i] *= factor;
}

bool run_rank(ncclUniqueId id, int rank, int ranks) {
  Rank self(id, rank, ranks);
  cclMoeConfig_t config = CCL_MOE_CONFIG_INITIALIZER;
  config.experts = kLocalExperts * ranks;
  config.topK = kTopK;
  config.hidden = kHidden;
  config.maxTokens = kMostTokens;
  config.type = ncclFloat;
  cclMoe_t moe;
  check(cclMoeCreate(self.comm, &config, &moe));
  const int capacity = moe.handle.config.capacity;

  // Ranks have different numbers of tokens, and some slots are masked.
  const int count = (5 + 3 * rank) % (kMostTokens + 1);
  std::vector<float> values(size_t{kMostTokens} * kHidden), expected(values.size());
  std::vector<int32_t> chosen(size_t{kMostTokens} * kTopK);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>((i + rank) % 17);
  for (int slot = 0; slot < count * kTopK; ++slot) {
    chosen[slot] = slot % 7 == 6 ? -1 : (5 * slot + rank) % config.experts;
    for (int i = slot / kTopK * kHidden; i < (slot / kTopK + 1) * kHidden; ++i) {
      expected[i] += 0.5F * static_cast<float>(chosen[slot] + 1) * values[i];
    }
  }
  const Buffer<float> tokens(self, values), weights(self, std::vector<float>(chosen.size(), 0.5F));
  const Buffer<float> rows(self, std::vector<float>(size_t{kLocalExperts} * capacity * kHidden));
  const Buffer<float> result(self, std::vector<float>(values.size()));
  const Buffer<int32_t> ids(self, chosen), counts(self, std::vector<int32_t>(kLocalExperts));

  // To put other work in between, make a call twice: with cclMoeSend, and then with cclMoeReceive.
  check(cclMoeDispatch(&moe, tokens.data(), ids.data(), count, rows.data(), nullptr, counts.data(),
                       cclMoeSendAndReceive, self.stream));
  run_experts<<<kLocalExperts, 128, 0, self.stream>>>(rows.data(), counts.data(), capacity, rank * kLocalExperts);
  // `rows` is a window, so with many tokens the ranks read their outputs where they lie.
  check(cclMoeCombine(&moe, rows.data(), weights.data(), count, result.data(), cclMoeSendAndReceive, self.stream));
  self.finish();
  return result.read() == expected;
}

int main(int argc, char** argv) {
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);  // Else a first launch may wait for a peer's kernel on the same GPU.
  return launch(argc, argv, run_rank, "every token came back from its experts");
}
