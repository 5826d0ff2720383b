"""What a plugin may see of its session and do to it, each behind a permission."""
