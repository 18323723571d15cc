"""Write one shader: tensor access, packed types, uniforms, dispatch sizes and dialects."""
