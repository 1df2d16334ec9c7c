/* The layout of a mixture-of-experts layer. */
#include <ccl_host/moe.h>

#include "base/error.h"
#include "base/names.h"
#include "base/system.h"
#include "base/version.h"

/* Kernels copy rows in units, and count an index's with 31 bits. */
enum { UNIT_BYTES = 16, MOST_CAPACITY = INT32_MAX / CCL_MOE_MAX_EXPERTS };

/* From so many bytes a block, the inboxes of 64 blocks or more outgrow an L2. */
enum { LEAST_PARTED_BYTES = 512 << 10 };

static size_t least(size_t a, size_t b) { return a < b ? a : b; }
static size_t most(size_t a, size_t b) { return a > b ? a : b; }

static ncclResult_t check_field(const char* field, int value, int first, int last, int multiple) {
  if (value < first || value > last) {
    return ccl_fail(ncclInvalidArgument, "%s is %d, but must be from %d to %d", field, value, first, last);
  }
  if (value % multiple == 0) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "%s is %d, but must be a multiple of %d", field, value, multiple);
}

static ncclResult_t check_config(const cclMoeConfig_t* config, int members, int blocks) {
  CCL_TRY(
      ccl_check_version(config, sizeof *config, "cclMoeConfig_t", "CCL_MOE_CONFIG_INITIALIZER", ncclInvalidArgument));
  CCL_TRY(check_field("the team's size", members, 1, CCL_MOE_MAX_EXPERTS, 1));
  CCL_TRY(check_field("experts", config->experts, 1, CCL_MOE_MAX_EXPERTS, members));
  CCL_TRY(check_field("topK", config->topK, 1, CCL_MOE_MAX_TOP_K, 1));
  CCL_TRY(check_field("hidden", config->hidden, 1, CCL_MOE_MAX_HIDDEN, UNIT_BYTES));
  CCL_TRY(check_field("maxTokens", config->maxTokens, 1, CCL_MOE_MAX_TOKENS, 1));
  CCL_TRY(check_field("capacity", config->capacity, 0, MOST_CAPACITY, 1));
  CCL_TRY(check_field("blocks", blocks, 1, INT32_MAX, 1));
  return ccl_check_fused_type(config->type);
}

static uint32_t tag_of(const cclMoeHandle_t* layer) {
  const cclMoeConfig_t* config = &layer->config;
  const int shape[] = {config->experts,  config->topK,      config->hidden, config->maxTokens,
                       config->capacity, (int)config->type, config->fp8,    layer->blocks};
  return (uint32_t)ccl_hash(0, shape, sizeof shape);
}

static void cut_columns(cclMoeHandle_t* layer, int most_blocks) {
  const cclMoeConfig_t* config = &layer->config;
  const int granule = config->fp8 ? CCL_MOE_GROUP : CCL_LINE_BYTES / (int)ccl_type_size(config->type);
  const int groups = (config->hidden + granule - 1) / granule;
  const int each = (groups - 1) / most_blocks + 1;
  layer->blocks = (groups + each - 1) / each;
  layer->columns = (uint32_t)(each * granule);
  layer->rowBytes = (uint32_t)(config->fp8 ? layer->columns + ccl_round_up((size_t)each * sizeof(float), UNIT_BYTES)
                                           : layer->columns * ccl_type_size(config->type));
}

ncclResult_t cclMoeCreateRequirement(ncclComm_t comm, ncclTeam_t team, const cclMoeConfig_t* config, int blocks,
                                     cclMoeHandle_t* handle, ncclDevResourceRequirements_t* node) {
  if (!config || !handle) return ccl_fail_null(config ? "handle" : "config");
  CCL_TRY(check_config(config, team.nRanks, blocks));
  cclMoeHandle_t layer = {.config = *config, .localExperts = config->experts / team.nRanks};
  if (config->capacity == 0) layer.config.capacity = team.nRanks * config->maxTokens;
  cut_columns(&layer, blocks);
  layer.tag = tag_of(&layer);

  const size_t members = (size_t)team.nRanks, experts = (size_t)layer.localExperts, tokens = (size_t)config->maxTokens;
  const size_t slots = tokens * (size_t)config->topK;
  const size_t entries_of_one = least(slots, tokens * experts);
  const size_t entries = least(members * entries_of_one, experts * (size_t)layer.config.capacity);
  const size_t return_bytes = layer.columns * ccl_type_size(config->type);
  if (most(slots, entries) * return_bytes / UNIT_BYTES > INT32_MAX) {
    return ccl_fail(ncclInvalidArgument,
                    "a block would move %zu rows of %zu bytes, past its limit of 32 GiB; lower maxTokens",
                    most(slots, entries), return_bytes);
  }
  layer.entriesAt = ccl_round_up(sizeof(struct cclMoeHead) + experts * sizeof(uint32_t), UNIT_BYTES);
  layer.rowsAt = ccl_round_up(layer.entriesAt + entries_of_one * sizeof(struct cclMoeEntry), CCL_LINE_BYTES);
  layer.letterBytes = ccl_round_up(layer.rowsAt + tokens * layer.rowBytes, CCL_LINE_BYTES);
  layer.choicesAt = ccl_round_up(sizeof(struct cclMoeNotes) + members * sizeof(struct cclMoeSource), UNIT_BYTES);
  layer.originsAt = ccl_round_up(layer.choicesAt + slots * sizeof(struct cclMoeChoice), UNIT_BYTES);
  layer.notesBytes = ccl_round_up(layer.originsAt + entries * sizeof(struct cclMoeOrigin), CCL_LINE_BYTES);
  layer.leastPartedBytes = LEAST_PARTED_BYTES;
  layer.loansAt = slots * return_bytes;
  layer.lentRowsAt = layer.loansAt + members * sizeof(struct cclMoeLoan);

  const size_t letters = members * layer.letterBytes;
  *handle = layer;
  CCL_TRY(cclExchangeCreateRequirement(comm, team, layer.blocks,
                                       most(letters, layer.lentRowsAt + slots * sizeof(uint32_t)),
                                       most(letters, entries * return_bytes), &handle->exchange, node));
  handle->pairsAt = node->bufferSize;
  handle->notesAt = handle->pairsAt + (handle->exchange.usesGin ? 0 : (size_t)layer.blocks * CCL_PAIRS_BYTES(members));
  node->bufferSize = handle->notesAt + (size_t)layer.blocks * layer.notesBytes;
  return ncclSuccess;
}
