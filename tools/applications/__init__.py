"""Runs published packages on ONNX Runtime and on cuelight. See docs/applications.md."""
