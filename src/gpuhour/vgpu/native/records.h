/* What this process holds, found by address or handle. */
#pragma once
#include "driver.h"

enum kind { BLOCK, ARRAY, HANDLE, MAPPING, GRAPH };

struct record {
    enum kind kind;
    uint64_t key, span; /* it answers to `span` keys, from `key` on */
    uint64_t bytes;
    CUcontext context;     /* set if it ends with a context */
    unsigned references;   /* of a HANDLE */
    uint64_t handle;       /* of a MAPPING */
};

/* Returns the bytes of any record that it replaces, or its own if there is no memory to keep it. */
uint64_t records_put(struct record record);

bool records_find(enum kind kind, uint64_t key, struct record *out);

/* Removes one record that overlaps the keys. */
bool records_take(enum kind kind, uint64_t key, uint64_t span, struct record *out);

/* Removes all of the context's, and returns their bytes. */
uint64_t records_end(CUcontext context);
