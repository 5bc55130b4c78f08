"""Turn the bytes of an image file into the pixels that a model sees.

A *picture* is an ordinary 8-bit image, opened with Pillow. A *raster* holds measured values of any type in any number
of bands, and is opened with rasterio. A stream's *imagery* says which bands to take, which values are black and white,
and which size to resize to. It is fitted on the base batch and applied to every later image.
"""
