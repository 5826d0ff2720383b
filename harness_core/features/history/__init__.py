"""Past runs: reading, importing and searching them."""

CHANGES = {"data/runs": ("history",), "state/running": ("history",)}
