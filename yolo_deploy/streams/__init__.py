"""Video files and cameras: decoding, batching across sources, and writing video."""
