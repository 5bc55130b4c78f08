"""The trainable parts that methods add to a backbone: experts, adapters and projectors."""
