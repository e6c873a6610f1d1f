"""The suffixes and signatures of image files. Other sources use these without loading Pillow."""

import re

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".avif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
)
OTHER_SUFFIXES = (
    *(".heic", ".heif", ".jp2", ".jxl", ".svg", ".psd", ".exr", ".tga", ".dng", ".cr2", ".nef"),
    *(".arw", ".dcm", ".dicom", ".nii", ".fits"),
)
"""Of formats that are not read."""
MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*|....ftypavif", re.S
)
