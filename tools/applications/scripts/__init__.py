"""Each uses one package as its users do, and knows nothing of the engine under it."""
