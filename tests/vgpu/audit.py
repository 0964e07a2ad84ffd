"""Starts a libcudart and prints which covered entry points it then keeps, ours and the driver's own.

Run with the library preloaded. Nothing is instrumented: the runtime's own variables are searched.
"""

import ctypes
import json
import os
import struct
import sys
from pathlib import Path

LOADED, WRITABLE = 1, 2


def words_of(path, library):
    base = ctypes.c_size_t.from_address(library._handle).value  # a link map opens with the load address
    image = Path(path).read_bytes()
    table, size, count = struct.unpack_from("<Q14xHH", image, 32)
    found = set()
    for at in range(table, table + size * count, size):
        kind, flags, _, address, _, _, length = struct.unpack_from("<IIQQQQQ", image, at)
        if kind == LOADED and flags & WRITABLE:
            found.update((ctypes.c_uint64 * (length // 8)).from_address((base + address + 7) & ~7))
    return found


def main(path, start, variants):
    runtime = ctypes.CDLL(path)
    runtime[start](None)
    kept = words_of(path, runtime)
    ours = ctypes.CDLL(os.environ["LD_PRELOAD"])
    dlvsym = ctypes.CDLL(None).dlvsym  # which the library leaves alone
    dlvsym.restype, dlvsym.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
    glibc = ctypes.CDLL("libc.so.6")._handle
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
    dlsym = signature(dlvsym(glibc, b"dlsym", b"GLIBC_2.2.5"))
    driver = ctypes.CDLL("libcuda.so.1")._handle
    resolve = ctypes.CFUNCTYPE(ctypes.c_int)(dlsym(driver, b"cuGetProcAddress_v2"))
    wrapped, bare = [], []
    for symbol, (name, version, suffix, _) in variants.items():
        real = ctypes.c_void_p()
        resolve(name.encode(), ctypes.byref(real), version, ctypes.c_uint64(2 if suffix else 1), None)
        assert real.value, symbol
        if dlsym(ours._handle, symbol.encode()) in kept:
            wrapped.append(symbol)
        if real.value in kept or dlsym(driver, symbol.encode()) in kept:
            bare.append(symbol)
    print(json.dumps({"wrapped": wrapped, "bare": bare}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.load(sys.stdin))
