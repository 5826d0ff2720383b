"""A session as one document, to keep or to show."""
