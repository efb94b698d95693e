"""Run as a script: prints the number of each file in which a search is sure to find nothing.

It never decides what matches. Wherever `re` and our search engine could disagree, the file is kept.
"""

import codecs
import json
import os
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

_BLOCK_BYTES = 4_000_000
_SNIFFED_BYTES = 8192
_OTHER_DIALECT = re.compile(r"\[:|\\B|\(\?[a-zA-OQ-Z-]")  # POSIX classes, \B, inline flags
_NEEDS_UNICODE_TABLES = re.compile(r"\\[wWbsSdD]")
_NOT_PLAIN_ASCII = re.compile(r"[^\x00-\x1b\x20-\x7f]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_ODD_CASES = re.compile("[\u017f\u0130\u0131]")


def line_test(regex: str, ignore_case: bool) -> Callable[[str], object]:
    if _OTHER_DIALECT.search(regex) or (ignore_case and not regex.isascii()):
        return lambda line: True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            compiled = re.compile(regex, re.IGNORECASE if ignore_case else 0)
    except (re.error, Warning):
        return lambda line: True
    if ignore_case or _NEEDS_UNICODE_TABLES.search(regex):
        return lambda line: _NOT_PLAIN_ASCII.search(line) or compiled.search(line)
    return compiled.search


def may_match(file: BinaryIO, needles: list[str], ignore_case: bool, test: Callable[[str], object]) -> bool:
    def has_needle(text: str) -> bool:
        if ignore_case and _ODD_CASES.search(text):
            return True
        text = text.lower() if ignore_case else text
        return not needles or any(needle in text for needle in needles)

    head = file.read(_SNIFFED_BYTES)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    if b"\0" in head or head.startswith(b"%PDF-"):
        return False
    file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    while block := file.read(_BLOCK_BYTES):
        line_end = file.readline(_BLOCK_BYTES)
        if len(line_end) == _BLOCK_BYTES:
            return True
        text = (block + line_end).decode(errors="surrogateescape").replace("\r\n", "\n")
        if has_needle(text):
            lines = text.removesuffix("\n").split("\n")
            if _STRAY_BYTE.search(text) or any(has_needle(line) and test(line) for line in lines):
                return True
    return False


if __name__ == "__main__":
    paths, needles, ignore_case, regex = json.load(sys.stdin)
    test = line_test(regex, ignore_case)
    for index, path in enumerate(paths):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not may_match(file, needles, ignore_case, test):
                print(index, flush=True)
