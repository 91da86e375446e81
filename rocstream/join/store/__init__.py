"""The join's rows on disk, with their index. Only the join itself imports this."""
