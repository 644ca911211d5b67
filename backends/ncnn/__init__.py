"""ncnn: a `.param` text with a `.bin` of weights, read and written."""
