"""Public data sets: their downloads, their layouts, and how they are cut into sessions."""
