"""The Wiki: Markdown pages with revisions, and the evidence gate. Facts and blocks are pages too."""

CHANGES = {"data/wiki/.history/log.jsonl": ("wiki", "prompt")}
