"""Python runs this at the start of each process that a test starts, since `conftest.py` puts it on `PYTHONPATH`.

Ray's and MLflow's own processes would otherwise spend a third of their start-up in the garbage collector.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
