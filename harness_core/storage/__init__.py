"""The two roots, and safe ways to keep files in them."""
