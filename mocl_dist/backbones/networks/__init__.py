"""The frozen networks: our own T5 and BERT, and a wrapper for any other Transformers model."""
