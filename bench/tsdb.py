"""Writes Prometheus's own blocks. promtool would need 40 GB of text, and ten minutes, for the same week.

The layout is that of `tsdb/docs/format` in Prometheus's source: index version 2, with XOR chunks.
"""

import json
import struct
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from google_crc32c import value as crc32c

STEP = 60
CHUNK = 120 * STEP
_STALE = 0x7FF0000000000002  # what Prometheus stores at the first scrape that lacks a series


class Series(NamedTuple):
    """Scraped on each whole minute from `start` up to `end`. Every chunk goes through `values` anew."""

    labels: dict[str, str]
    start: int
    end: int
    values: tuple[float, ...]


@lru_cache(maxsize=2**16)
def _unsigned(number):
    found = bytearray()
    while number > 127:
        found.append(number & 127 | 128)
        number >>= 7
    return bytes((*found, number))


def _signed(number):
    return _unsigned(number * 2)  # none of ours is negative


def _text(text):
    return _unsigned(len(encoded := text.encode())) + encoded


def _checked(content):
    return content + struct.pack(">I", crc32c(content))


def _table(count, content):
    return struct.pack(">I", len(content) + 4) + _checked(struct.pack(">I", count) + content)


@lru_cache(maxsize=2**16)
def _encoded(values, count, stale):
    """All of a chunk that follows its first time."""
    words = struct.unpack(f">{len(values)}Q", struct.pack(f">{len(values)}d", *values))
    words = [*(words * count)[: count - stale], *[_STALE] * stale]
    bits, (leading, trailing) = [], (64, 64)
    for place in range(1, count):
        bits.append("0" * (place > 1))  # the step has not changed
        if not (change := words[place] ^ words[place - 1]):
            bits.append("0")
            continue
        before, after = min(31, 64 - change.bit_length()), (change & -change).bit_length() - 1
        if before >= leading and after >= trailing:
            bits.append("10")
        else:
            leading, trailing = before, after
            bits.append(f"11{leading:05b}{(64 - leading - trailing) % 64:06b}")
        bits.append(f"{change >> trailing:0{64 - leading - trailing}b}")
    stream = "".join(bits)
    rest = int(stream + "0" * (-len(stream) % 8) or "0", 2).to_bytes((len(stream) + 7) // 8)
    return words[0].to_bytes(8) + _unsigned(STEP * 1000) * (count > 1) + rest


def _add_chunks(chunks, parts, span):
    """Of one series, which may come and go. Returns where they are, as the index lists them."""
    listed, last, place = [], None, 0
    for part in parts:
        first, gone = (-(-time // STEP) * STEP for time in (max(part.start, span.start), part.end))
        first = first if last is None else max(first, last + STEP)
        while first < min(gone + STEP, span.end):
            until = min(first // CHUNK * CHUNK + CHUNK, gone + STEP, span.end)
            count = (until - first) // STEP
            data = count.to_bytes(2) + _signed(first * 1000) + _encoded(part.values, count, until > gone)
            length = _unsigned((count - 1) * STEP * 1000)
            if last is None:
                listed.append(_signed(first * 1000) + length + _unsigned(len(chunks)))
            else:
                listed.append(_unsigned((first - last) * 1000) + length + _signed(len(chunks) - place))
            first, last, place = until, until - STEP, len(chunks)
            chunks += _unsigned(len(data)) + _checked(b"\1" + data)
    return _unsigned(len(listed)) + b"".join(listed)


def _index(entries):
    """`entries` are sorted labels, and their list of chunks."""
    symbols = sorted({text for labels, _ in entries for pair in labels for text in pair})
    numbers = {text: _unsigned(number) for number, text in enumerate(symbols)}
    index = bytearray(b"\xba\xaa\xd7\x00\x02" + _table(len(symbols), b"".join(map(_text, symbols))))
    series_at, postings = len(index), defaultdict(list)
    for labels, chunks in entries:
        index += bytes(-len(index) % 16)
        number = len(index) // 16
        for pair in (("", ""), *labels):
            postings[pair].append(number)
        named = b"".join(numbers[name] + numbers[value] for name, value in labels)
        content = _unsigned(len(labels)) + named + chunks
        index += _unsigned(len(content)) + _checked(content)
    postings_at, offsets = len(index), []
    for (name, value), own in sorted(postings.items()):
        index += bytes(-len(index) % 4)
        offsets.append(b"\2" + _text(name) + _text(value) + _unsigned(len(index)))
        index += _table(len(own), struct.pack(f">{len(own)}I", *own))
    labels_at, unused = len(index), _table(0, b"")
    index += unused + _table(len(offsets), b"".join(offsets))
    places = (5, series_at, postings_at, labels_at, postings_at, labels_at + len(unused))
    return index + _checked(struct.pack(">6Q", *places))


def write_block(folder, span, series):
    """Of a span of whole minutes. Series with the same labels are parts of one, in order of time."""
    chunks, parts = bytearray(b"\x85\xbd\x40\xdd\x01\0\0\0"), defaultdict(list)
    for one in series:
        scraped = -(-one.start // STEP) < -(-one.end // STEP)
        if scraped and one.start <= span.end - STEP and one.end > span.start - STEP:
            parts[tuple(sorted(one.labels.items()))].append(one)
    entries = [(labels, _add_chunks(chunks, parts[labels], span)) for labels in sorted(parts)]
    name = f"{span.start:026d}"  # a ULID may be all digits
    (folder / name / "chunks").mkdir(parents=True)
    (folder / name / "chunks" / "000001").write_bytes(chunks)
    (folder / name / "index").write_bytes(_index(entries))
    about = {"ulid": name, "minTime": span.start * 1000, "maxTime": span.end * 1000, "version": 1}
    about |= {"stats": {"numSeries": len(entries)}, "compaction": {"level": 1, "sources": [name]}}
    (folder / name / "meta.json").write_text(json.dumps(about))
