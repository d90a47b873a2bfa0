"""Makes a wheel that needs only glibc, libstdc++ and NumPy. `tools/dev wheel` runs it."""
