"""`data convert`: from images, tables or text to shuffled TFRecord shards."""
