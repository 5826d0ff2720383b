"""The modes `ask`, `auto` and `plan`: what runs without a question, and within which bounds."""
