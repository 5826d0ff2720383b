"""Past runs: reading, importing and searching them."""
