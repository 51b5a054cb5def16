"""Operations on arrays with 1 to 3 spatial axes. They know nothing of Flax, files or options."""
