"""Generated C under AddressSanitizer."""

import os
import platform
import shutil
import subprocess
import sys

import pytest


def run_under_address_sanitizer(script):
    if platform.machine() != "x86_64" or not shutil.which("gcc"):
        pytest.skip("needs gcc on x86-64")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    # The sanitizer does not see masked vector accesses, and the plain target has none.
    checks = "-fsanitize=address --param=asan-instrumentation-with-call-threshold=0"
    flags = {"CC": "gcc", "SRNGEN_CFLAGS": f"-march=x86-64 -O1 {checks}"}
    environment = os.environ | flags | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
