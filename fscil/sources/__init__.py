"""Read the images that users bring.

A *source* is a folder, an archive, a CSV or a Parquet file, at a local path or an fsspec URL. An *item* is one image
in a source, with its label, before its bytes are read. A *sample* is an item that has been read and hashed. An image's
*part* is train, validation or test.

A *fault* is a sentence about one unusable file or row. Readers append faults to a list and go on, so that the user
learns of all of them at once.
"""
