"""The accelerator benchmark: each kernel as a share of what the device can do."""
