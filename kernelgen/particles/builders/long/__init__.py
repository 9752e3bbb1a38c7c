"""Sums over long vectors: tiled products on a block of pairs, around the usual kernels."""
