"""Stateful, strict test doubles of RunPod, Vast.ai and Verda. README.md describes the control port."""
