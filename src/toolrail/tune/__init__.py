"""Post-training: from recorded traffic, to one GRPO expert an axis, to one merged model."""
