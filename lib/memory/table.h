/*
 * An IPC table: a dense array on the host, and copies on devices that kernels may read while it changes.
 * ccl_device/ipc_table.hpp is the reading side. The caller locks.
 */
#pragma once

#include <ccl_host/ipc_table.h>
#include <sys/queue.h>

/* Device memory that follows the table: its entries, its count, or both. */
struct ccl_table_view {
  LIST_ENTRY(ccl_table_view) link;
  int device;
  ncclGinAnvilIpcBufEntry* entries;
  int* count;
};

/* Zero, but for the capacity, is an empty table. */
struct ccl_table {
  int capacity;
  int count;
  ncclGinAnvilIpcBufEntry* entries;
  uint64_t version;
  LIST_HEAD(, ccl_table_view) views;
};

/* Fills `view`, and keeps it current from now on. To end that, unlink it. */
ncclResult_t ccl_table_attach(struct ccl_table* table, struct ccl_table_view* view);

/* If these fail, the table is as it was, and so are its views as far as their devices still answer. */
ncclResult_t ccl_table_add(struct ccl_table* table, const ncclGinAnvilIpcBufEntry* entry);
ncclResult_t ccl_table_remove(struct ccl_table* table, int index);

/* Frees the host's array. */
void ccl_table_free(struct ccl_table* table);
