"""Models to and from other libraries: Hugging Face, TransformerLens, PyTorch and tracr."""
