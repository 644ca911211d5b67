"""What an operation is made of: types, weights, values, attributes, and dispatch on its class."""
