"""Classifies digits as a script for ONNX Runtime would, and then looks inside the run.

usage: classify_digits.py MODEL IMAGES.npy LABELS.npy
"""

import sys

import numpy as np

import cuelight as ort

if len(sys.argv) != 4:
    sys.exit(__doc__)
images, labels = np.load(sys.argv[2]), np.load(sys.argv[3])

session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
feed = {session.get_inputs()[0].name: images}
(scores,) = session.run(None, feed)
print(f"{np.sum(scores.argmax(axis=1) == labels)} of {len(labels)} digits are right")

with session.collect() as tensors:
    session.run(None, feed)
for name, values in tensors.result[0].items():
    print(f"{name}: {values.dtype}{list(values.shape)} from {values.min():.3g} to {values.max():.3g}")
