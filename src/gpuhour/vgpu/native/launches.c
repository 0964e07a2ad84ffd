/* Kernels, copies on the card and memsets: one wrapper for each variant in entry_points.h.
 *
 * Each of their arguments is an integer or a pointer, which both ABIs pass in a word of its own.
 */
#include "driver.h"
#include "gate.h"

typedef uintptr_t word;

#define EACH_1(f) f(0)
#define EACH_2(f) EACH_1(f), f(1)
#define EACH_3(f) EACH_2(f), f(2)
#define EACH_4(f) EACH_3(f), f(3)
#define EACH_5(f) EACH_4(f), f(4)
#define EACH_6(f) EACH_5(f), f(5)
#define EACH_7(f) EACH_6(f), f(6)
#define EACH_8(f) EACH_7(f), f(7)
#define EACH_9(f) EACH_8(f), f(8)
#define EACH_10(f) EACH_9(f), f(9)
#define EACH_11(f) EACH_10(f), f(10)
#define PARAMETER(n) word a##n
#define ARGUMENT(n) a##n

/* The stream of a CUlaunchConfig, and of the first CUDA_LAUNCH_PARAMS of a list. */
enum { CONFIG_STREAM = 4, LIST_STREAM = 5 };
#define IN_CONFIG (a0 ? ((word *)a0)[CONFIG_STREAM] : 0)
#define IN_LIST (a0 && (unsigned)a1 ? ((word *)a0)[LIST_STREAM] : 0)

#define HOOKED(...)
#define GATED(symbol, name, version, per_thread, count, where)                       \
    HOOK symbol(EACH_##count(PARAMETER)) {                                           \
        CUstream stream = stream_of((CUstream)(where), per_thread);                  \
        unsigned launches = gate_enter(stream);                                      \
        return gate_leave(DRIVER(symbol)(EACH_##count(ARGUMENT)), stream, launches); \
    }
#include "entry_points.h"
