"""The passes on a long sum: its blocks, its tiles of terms, and its rare cases."""
