"""The policies that gates apply, and the reruns that confirm a regression."""
