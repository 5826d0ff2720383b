"""Gives the model a folder's own instructions when it first works below that folder."""
