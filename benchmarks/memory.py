"""The peak memory of one answer with its trace, above the loaded model, as the prompt doubles.

python benchmarks/memory.py [MODEL]
"""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LENGTHS = (1000, 2000, 4000, 8000)


def status(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def peak(model, length):
    import ctypes

    from headentropy import Scorer
    from headentropy.engine.taps import Request
    from headentropy.features import TRACE

    engine = Scorer(model, device="cpu").engine
    list(engine.run([Request([5] * 8, 2)], [TRACE]))
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of loading
    before = status("VmRSS")
    list(engine.run([Request(range(100, 100 + length), 0, range(100, 116))], [TRACE]))
    return status("VmHWM") - before


if __name__ == "__main__":
    model, last = (*sys.argv, "HuggingFaceTB/SmolLM2-360M-Instruct")[1], None
    for length in LENGTHS:
        with ProcessPoolExecutor(1) as process:
            used = process.submit(peak, model, length).result()
        print(f"{length} tokens: {used / 1e6:.0f} MB" + (f", {used / last:.2f}x" if last else ""))
        last = used
