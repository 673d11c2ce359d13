"""Instrument each process of the simulated server. Python imports this module from PYTHONPATH at startup."""

import sys

if "opoo" in sys.orig_argv:
    from tests.simulation.instrumentation import install_instrumentation

    install_instrumentation(command=sys.orig_argv[sys.orig_argv.index("opoo") + 1])
elif "memory.embedding.worker_process" in sys.orig_argv:
    import psutil

    from tests.simulation.instrumentation import instrument_embedding_worker

    # Other processes start a worker of their own only as a fallback for the indexer's.
    if "runindexer" in psutil.Process().parent().cmdline():
        instrument_embedding_worker()
