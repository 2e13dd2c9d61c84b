"""Every Python process that a test starts finds this, such as DeepSpeed's launcher. It saves each over a second."""

import atexit
import gc

gc.set_threshold(*gc.get_threshold()[:2], 1000)
atexit.register(gc.freeze)
