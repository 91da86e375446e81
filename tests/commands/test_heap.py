import platform

import pytest

from benchmarks.files import peak_mb
from rocstream.commands.heap import Heap


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc needs it")
def test_holes_in_the_heap_go_back_to_the_system(monkeypatch):
    monkeypatch.setattr("rocstream.commands.heap._LARGE_BYTES", 0)
    records = [b"x" * (100_000 + size) for size in range(1000)]
    del records[::2]
    before_mb = peak_mb("self", "VmRSS")
    Heap().trim_if_grown()
    assert peak_mb("self", "VmRSS") < before_mb - 30
