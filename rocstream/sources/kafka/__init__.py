"""Reading Kafka: partitions, their offsets, and the clients that reach them."""
