"""The self-improvement campaign: propose, gate, confirm, and compare with control arms."""
