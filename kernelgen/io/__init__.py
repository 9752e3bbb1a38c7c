"""Read the files that users bring: text, tables and particles."""
