#include "memory/table.h"

#include <stdlib.h>

#include "base/device.h"
#include "base/error.h"

/* Up to two slots get new contents, in this order; NULL withdraws a slot. */
struct edit {
  int slot_count;
  struct {
    int index;
    const ncclGinAnvilIpcBufEntry* entry;
  } slots[2];
  int count;
};

struct upload {
  struct ccl_table* table;
  const struct ccl_table_view* view;
  const struct edit* edit;
};

/* A slot's version is odd from before its first byte changes until after its last. */
static ncclResult_t upload_entries(void* argument) {
  const struct upload* upload = argument;
  for (int i = 0; i < upload->edit->slot_count; i++) {
    ncclGinAnvilIpcBufEntry* slot = &upload->view->entries[upload->edit->slots[i].index];
    const ncclGinAnvilIpcBufEntry* entry = upload->edit->slots[i].entry;
    const uint64_t even = upload->table->version += 2;
    const uint64_t odd = even - 1;
    const struct ccl_copy copies[] = {{&slot->cclVersion, &odd, sizeof odd},
                                      {slot, entry, offsetof(ncclGinAnvilIpcBufEntry, cclVersion)},
                                      {&slot->cclVersion, &even, sizeof even}};
    CCL_TRY(ccl_copy_in_order(copies, entry ? 3 : 1));
  }
  return ncclSuccess;
}

static ncclResult_t upload_count(void* argument) {
  const struct upload* upload = argument;
  return ccl_copy(upload->view->count, &upload->edit->count, sizeof upload->edit->count);
}

/* All entries go before any count, so that no count covers a slot that was never written. */
static ncclResult_t apply(struct ccl_table* table, const struct edit* edit) {
  struct upload upload = {.table = table, .edit = edit};
  LIST_FOREACH(upload.view, &table->views, link) {
    if (upload.view->entries) CCL_TRY(ccl_on_device(upload.view->device, upload_entries, &upload));
  }
  LIST_FOREACH(upload.view, &table->views, link) {
    if (upload.view->count) CCL_TRY(ccl_on_device(upload.view->device, upload_count, &upload));
  }
  return ncclSuccess;
}

static ncclResult_t apply_or_undo(struct ccl_table* table, const struct edit* edit, const struct edit* undo) {
  const struct ccl_error outcome = ccl_error_capture(apply(table, edit));
  if (outcome.result != ncclSuccess) apply(table, undo);
  return ccl_error_raise(&outcome);
}

ncclResult_t ccl_table_add(struct ccl_table* table, const ncclGinAnvilIpcBufEntry* entry) {
  const int index = table->count;
  if (index == table->capacity) return ccl_fail(ncclInvalidUsage, "the IPC table is full, at %d entries", index);
  if (!table->entries) table->entries = malloc((size_t)table->capacity * sizeof *entry);
  if (!table->entries) return ccl_fail_memory("an IPC table");

  const struct edit edit = {1, {{index, entry}}, index + 1};
  const struct edit undo = {1, {{index, NULL}}, index};
  CCL_TRY(apply_or_undo(table, &edit, &undo));
  table->entries[index] = *entry;
  table->entries[index].cclVersion = 0;
  table->count++;
  return ncclSuccess;
}

ncclResult_t ccl_table_remove(struct ccl_table* table, int index) {
  const int last = table->count - 1;
  struct edit edit = {2, {{index, &table->entries[last]}, {last, NULL}}, last};
  const struct edit undo = {2, {{last, &table->entries[last]}, {index, &table->entries[index]}}, last + 1};
  if (index == last) edit = (struct edit){1, {{last, NULL}}, last};
  CCL_TRY(apply_or_undo(table, &edit, &undo));
  table->entries[index] = table->entries[last];
  table->count--;
  return ncclSuccess;
}

static ncclResult_t upload_all(void* argument) {
  const struct upload* upload = argument;
  const struct ccl_table* table = upload->table;
  if (upload->view->entries && table->count > 0) {
    CCL_TRY(ccl_copy(upload->view->entries, table->entries, (size_t)table->count * sizeof *table->entries));
  }
  return upload->view->count ? ccl_copy(upload->view->count, &table->count, sizeof table->count) : ncclSuccess;
}

ncclResult_t ccl_table_attach(struct ccl_table* table, struct ccl_table_view* view) {
  struct upload upload = {.table = table, .view = view};
  CCL_TRY(ccl_on_device(view->device, upload_all, &upload));
  LIST_INSERT_HEAD(&table->views, view, link);
  return ncclSuccess;
}

void ccl_table_free(struct ccl_table* table) { free(table->entries); }
