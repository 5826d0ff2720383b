"""Files that come with a prompt."""
