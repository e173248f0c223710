"""Measure the time and added peak memory of a job, in a fresh process. Linux only.

A job is a module-level function. It imports and prepares what it needs, runs the work under
``with clock:``, and may return a dict of whatever else it found::

    def total(clock, path):
        import numpy as np

        with clock:
            return {"total": np.load(path).sum()}

    warm(path)
    measure(total, path, repeat=3)  # {"seconds": ..., "memory": ..., "total": ...}
"""

import contextlib
import math
import mmap
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cloudpickle

LONGEST_REPEATED = 8.0  # seconds; longer runs are steady enough to take once
ADDRESS_SPACE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4


class Clock:
    """Keeps the shortest time and the largest added peak memory of the blocks run under it."""

    def __init__(self):
        self.seconds, self.memory, self.warm_bytes = math.inf, 0, 0

    def __enter__(self):
        if self.seconds == math.inf and self.warm_bytes:
            _warm_memory(self.warm_bytes)
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak resident size
        self._resident = _status("VmRSS")
        self._start = time.perf_counter()

    def __exit__(self, *exception):
        self.seconds = min(self.seconds, time.perf_counter() - self._start)
        self.memory = max(self.memory, _status("VmHWM") - self._resident)


def _warm_memory(size):
    """A virtual machine hands idle pages back to its host, and then pays seconds for each gigabyte
    that a job touches first. That noise would fall hardest on the peers, which use the most."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, 1 << 21):
            pages[offset] = 1


def _status(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def warm(path):
    """Bring a file, or every file under a folder, into the file cache."""
    path = Path(path)
    files = {file.stat().st_ino: file for file in [path, *path.rglob("*")] if file.is_file()}
    buffer = bytearray(2**22)
    for file in files.values():
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def measure(job, /, *args, repeat=1, timeout=600, **kwargs):
    """Run ``job(clock, *args, **kwargs)`` in up to `repeat` processes and return the fastest.

    The result holds ``seconds``, ``memory`` in bytes and what the job returned, or only
    ``failure``, a message, if the job raised, died or ran out of time.
    """
    results = []
    for _ in range(repeat):
        result = _in_child((job, args, kwargs), timeout)
        if "failure" in result:
            return result
        results.append(result)
        if result["seconds"] > LONGEST_REPEATED:
            break
    return min(results, key=lambda result: result["seconds"])


def _in_child(call, timeout):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(cloudpickle.dumps(call))
        search_path = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        child = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.harness", exchange],
            stdout=log,
            stderr=log,
            # The child's temporary files go when this folder does, even if it is killed.
            env=os.environ
            | {"TMPDIR": folder, "PYTHONPATH": os.pathsep.join(filter(None, search_path))},
            start_new_session=True,
        )
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            return {"failure": f"not done in {timeout} s"}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # the child and any workers that it left
            child.wait()
        if status == 0:
            return pickle.loads(exchange.read_bytes())
        log.seek(0)
        output = log.read().strip()
        print(output[-3000:], file=sys.stderr)
        return {"failure": f"exit {status}: {output.rpartition(os.linesep)[2][:200]}"}


def _serve(exchange):
    inherited = resource.getrlimit(resource.RLIMIT_AS)[0]
    if inherited == resource.RLIM_INFINITY or inherited > ADDRESS_SPACE:
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    job, args, kwargs = pickle.loads(exchange.read_bytes())
    clock = Clock()
    found = job(clock, *args, **kwargs) or {}
    exchange.write_bytes(pickle.dumps({"seconds": clock.seconds, "memory": clock.memory} | found))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
