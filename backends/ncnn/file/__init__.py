"""The two files of an ncnn model, and the numbers by which they name things."""
