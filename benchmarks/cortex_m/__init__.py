"""Exported C on Cortex-M cores under QEMU, beside CMSIS-NN and TFLite Micro."""
