/* cuGetProcAddress, over a table that entries.py writes from NVIDIA's headers. */
#include <string.h>

#include "driver.h"

struct variant {
    const char *name;
    int version, per_thread;
    void *function;
};

extern const struct variant variants[]; /* by version, with a per-thread form after its twin */

CUresult sim_cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                                 CUdriverProcAddressQueryResult *status) {
    REQUIRE(name && function && version <= CUDA_VERSION &&
            flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    int wants_per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, named = 0;
    *function = NULL;
    for (const struct variant *variant = variants; variant->name; variant++) {
        if (strcmp(variant->name, name)) continue;
        named = 1;
        if (variant->version <= version && variant->per_thread <= wants_per_thread)
            *function = variant->function;
    }
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS
                  : named   ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                            : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult sim_cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    TRY(sim_cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
