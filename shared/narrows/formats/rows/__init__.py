"""Tables as users send and save them, shared by the write route and the importer.

A reader turns bytes into chunks of `Cells`. A `Decoder` surveys every chunk, decides what each
column is, and only then turns chunks into batches, so evidence anywhere in the input counts.
"""
