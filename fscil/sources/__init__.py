"""Read what users bring. A *source* is a folder, archive or table, and an *item* one image in it."""
