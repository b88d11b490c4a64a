"""Writes a run as a LoRA adapter in PEFT's format. PEFT itself is not needed for that."""
