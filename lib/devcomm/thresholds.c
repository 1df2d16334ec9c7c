#include "devcomm/thresholds.h"

enum { KIB = 1024, COLUMNS = CCL_SETTING_ALL_TO_ALL_BYTES - CCL_SETTING_ONE_SHOT_BYTES + 1 };

/* Bytes of `count` elements, in the order of the settings that override them. bench/refit.py measures a row. */
/* clang-format off */
static const struct row {
  int most_ranks;
  uint32_t bytes[COLUMNS];
} table[] = {
    /*                  one shot   two shots  reduce-scatter  broadcast  all-gather  all-to-all */
    {2,                 {256 * KIB, 512 * KIB, 256 * KIB,      512 * KIB, 256 * KIB,  256 * KIB}},
    {4,                 {64 * KIB,  256 * KIB, 96 * KIB,       256 * KIB, 96 * KIB,   96 * KIB}},
    {8,                 {16 * KIB,  128 * KIB, 24 * KIB,       64 * KIB,  32 * KIB,   32 * KIB}},
    {CCL_MAX_RANKS,     {4 * KIB,   128 * KIB, 4 * KIB,        16 * KIB,  4 * KIB,    4 * KIB}},
};
/* clang-format on */

void ccl_thresholds_fill(ncclComm_t comm, cclWorkspaceHandle_t* handle) {
  static const enum ccl_setting settings[cclValueKind] = {
      [cclAllReduceKind] = CCL_SETTING_ONE_SHOT_BYTES,           [cclReduceKind] = CCL_SETTING_ONE_SHOT_BYTES,
      [cclReduceScatterKind] = CCL_SETTING_REDUCE_SCATTER_BYTES, [cclBroadcastKind] = CCL_SETTING_BROADCAST_BYTES,
      [cclAllGatherKind] = CCL_SETTING_ALL_GATHER_BYTES,         [cclGatherKind] = CCL_SETTING_ALL_GATHER_BYTES,
      [cclScatterKind] = CCL_SETTING_ALL_TO_ALL_BYTES,           [cclAllToAllKind] = CCL_SETTING_ALL_TO_ALL_BYTES};
  const struct row* row = table;
  while (row->most_ranks < handle->team.nRanks) row++;
  uint32_t bytes[CCL_SETTING_COUNT];
  for (int column = 0; column < COLUMNS; column++) {
    const int setting = CCL_SETTING_ONE_SHOT_BYTES + column;
    bytes[setting] = comm->settings[setting] >= 0 ? (uint32_t)comm->settings[setting] : row->bytes[column];
  }
  for (int kind = 0; kind < cclValueKind; kind++) {
    handle->thresholds[kind].oneShot = bytes[settings[kind]];
    handle->thresholds[kind].flagged = bytes[kind <= cclReduceKind ? CCL_SETTING_TWO_SHOT_BYTES : settings[kind]];
  }
}
