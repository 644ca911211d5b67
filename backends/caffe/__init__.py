"""Caffe: a .prototxt with its .caffemodel."""
