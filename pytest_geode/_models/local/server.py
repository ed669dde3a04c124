"""One llama.cpp server, run as a script: it prints its address, and exits when its input closes."""

import os
import sys
from threading import Thread

CONTEXT = 8192
"""Tokens that one conversation may hold."""


def main(model: str) -> None:
    # The input closes however the parent ends, and that may happen while the model is loading.
    watcher = Thread(target=_exit_with_parent, daemon=True)
    watcher.start()

    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = model
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    # llama.cpp's threads spin while they wait for each other, which collapses on a busy machine.
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    params.n_ctx = CONTEXT
    # One core gains nothing from batching, and each further slot would read each scaffold anew.
    params.n_parallel = 1
    # Conversations take turns in that slot. This makes the server save the one that leaves, and
    # restore the best match, even when the two share most of their tokens.
    params.slot_prompt_similarity = 0
    params.cache_ram_mib = 512
    params.ui = params.endpoint_slots = params.fit_params = params.warmup = False
    params.verbosity = 1
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe after that line
    watcher.join()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
