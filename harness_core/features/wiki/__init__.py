"""The Wiki: Markdown pages with revisions. Facts and blocks are pages too."""
