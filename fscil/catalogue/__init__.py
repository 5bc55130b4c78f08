"""The labelled images of a stream, from which its model is derived.

- A *pack* is a blob of original image files. An image's *id* is the hash of its file.
- An *entry* says which images one batch brought, in which packs and with which labels; or that a batch was withdrawn.
- The *class table* gives each class a number for good, and records renames, merges and removals.
- The *catalogue* of a version is what its entries and its class table amount to.
"""
