"""From a kernel spec to source text. `compiler` shows the whole way."""
