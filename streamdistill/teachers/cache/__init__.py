"""Teachers' answers stored as parquet shards, as offline MergeDistill stores them."""
