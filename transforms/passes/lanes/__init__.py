"""The passes that share a parallel loop among threads and SIMD lanes."""
