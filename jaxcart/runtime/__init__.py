"""Where and how programs run: devices, compilation, threads, memory and shards."""
