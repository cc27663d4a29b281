"""Run a command, and write its exit status and resource usage to a file descriptor as JSON.

    python -I -S resource_usage.py DESCRIPTOR COMMAND …

A child's `ru_maxrss` starts at its parent's peak, so the parent must be a process as small as this one.
"""

import json
import os
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    descriptor = int(sys.argv[1])
    start = time.perf_counter()
    exit_status = subprocess.call(sys.argv[2:])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    measurements = [time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime]
    os.write(descriptor, json.dumps([exit_status, *measurements]).encode())
