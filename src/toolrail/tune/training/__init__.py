"""The supervised stage, the GRPO experts and the joint baseline."""
