"""What `import onnxruntime` finds in a Python that a patched program has started. It replaces itself."""

import importlib
import importlib.util
import os
import sys

if importlib.util.find_spec("cuelight"):
    import cuelight

    cuelight.patch_onnxruntime()
else:  # Another environment's Python, which keeps its own ONNX Runtime.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    del sys.modules[__name__]
    importlib.import_module(__name__)
