"""A format, as the instructions that the native step function runs on shapes.

`assembly` is the little language, `markup` reads a format's patterns, `values` has the four
argument encodings, and `turns` puts a whole turn together.
"""
