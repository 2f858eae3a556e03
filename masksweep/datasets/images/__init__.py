"""The image tasks: outlined shapes that nest, touch and come in numbers."""
