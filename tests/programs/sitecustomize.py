"""Every Python of the tests starts here. Importing torch makes a million objects, and collecting
among them, then and at exit, would take a fifth of a short test's time.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
