"""Small files that stand for very much, each with the words that refuse it."""

import gzip
import io
import zipfile
import zlib
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from tests.bills.builders import aws
from tests.files.samples import book, saved

MIB = 2**20
BILL = (",".join(aws()) + "\n" + ",".join(map(str, aws().values())) + "\n").encode()


@cache
def _block(byte):
    packer = zlib.compressobj(9, wbits=-15)
    return packer.compress(byte * MIB) + packer.flush(zlib.Z_FULL_FLUSH)


def deflated(head, mebibytes, byte=b"0"):
    packer = zlib.compressobj(wbits=-15)
    return packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH) + _block(byte) * mebibytes + b"\x03\x00"


def gzipped(head, mebibytes):
    """Nothing may read as far as its checksum, so it has none."""
    return gzip.compress(b"")[:10] + deflated(head, mebibytes)


def zipped(members, stated=None, method=zipfile.ZIP_DEFLATED):
    """Each member is 1,000 MiB after its head, whatever size is stated."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, head in members.items():
            archive.writestr(name, deflated(head, 1000))
            member = archive.getinfo(name)
            member.compress_type, member.file_size = method, stated or 1000 * MIB
    return packed.getvalue()


def parquet(rows, **columns):
    one = pa.table(
        {name: pa.array([str(value)]).dictionary_encode() for name, value in aws(**columns).items()}
    )
    table = one.take(pa.repeat(0, rows))
    plain = {"store_schema": False, "write_statistics": False, "dictionary_pagesize_limit": 2**24}
    pq.write_table(table, sink := io.BytesIO(), compression="zstd", **plain)
    return sink.getvalue()


def aliases(first, levels, width):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]" for n in range(levels))
    return "\n".join([f"a0: &a0 {first}", *lines]).encode()


def far_cell():
    workbook = book(rates=[["pool", "price_per_gpu_hour"]])
    workbook["rates"]["XFD1048576"] = 1
    return saved(workbook).data


GROWTH, DEPTH = "300 times its size", "deeper than"
BUNDLE = b'{"format":"gpuhour-bundle","version":1,"nodes":'
BOMBS = {
    "gzip": (lambda: gzipped(b'{"kind": "List", "items": [', 900), GROWTH),
    "gzip of a bill": (lambda: gzipped(BILL * 1000, 9000), GROWTH),
    "gzip in gzip": (lambda: gzip.compress(gzipped(BILL, 9000), 1), GROWTH),
    "zip in gzip": (lambda: gzipped(b"PK\x03\x04", 9000), GROWTH),
    "zip": (lambda: zipped({"bill.csv": BILL}), GROWTH),
    "zip of many": (lambda: zipped({"a.csv": BILL, "b.csv": BILL}), GROWTH),
    "zip that lies": (lambda: zipped({"a.json": b"["}, stated=MIB), "damaged"),
    "zip of bzip2": (lambda: zipped({"a.json": b"["}, MIB, zipfile.ZIP_BZIP2), "another method"),
    "workbook": (lambda: zipped({"xl/workbook.xml": b"<workbook>"}), "128 MiB unzipped"),
    "workbook with a far cell": (far_cell, "2,000,000 cells"),
    "parquet of many rows": (lambda: parquet(600_000), GROWTH),
    "parquet of a long text": (lambda: parquet(20_000, resource="i" * MIB), "2 GiB"),
    "endless line of a bill": (lambda: BILL * 1000 + b"0" * 9 * MIB, "8 MiB"),
    "yaml aliases": (lambda: aliases("x", 12, 9), "aliases expand"),
    "yaml aliases of a long text": (lambda: aliases("x" * MIB, 5, 9), "aliases expand"),
    "deep yaml": (lambda: b"a: " + b"[" * MIB, DEPTH),
    "deep yaml blocks": (lambda: b"- " * MIB, DEPTH),
    "deep json": (lambda: b"[" * MIB + b"]" * MIB, DEPTH),
    "bundle": (lambda: gzipped(BUNDLE, 9000), "128 MiB"),
    "deep bundle": (lambda: gzip.compress(BUNDLE + b"[" * MIB), DEPTH),
}
