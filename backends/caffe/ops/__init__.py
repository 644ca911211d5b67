"""One file of rules for each family of Caffe's layers."""
